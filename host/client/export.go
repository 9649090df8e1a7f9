package client

import (
	"context"
	"net/url"
	"strconv"

	"github.com/sealhost/sealhost/host/api"
)

const maxExportList = 256 << 20

// Export lists the server's record, with the receipt ledger if that is asked for.
func (c *Client) Export(ctx context.Context, ledger bool) (*api.Export, error) {
	query := url.Values{"ledger": {strconv.FormatBool(ledger)}}
	return ask[api.Export](ctx, c, request{Route: api.GetExport, query: query, maxAnswer: maxExportList})
}

// ExportLines returns bytes of a volume, unchecked.
func (c *Client) ExportLines(ctx context.Context, p api.Piece) ([]byte, error) {
	number := func(n int64) []string { return []string{strconv.FormatInt(n, 10)} }
	_, data, err := c.do(ctx, request{Route: api.GetExportLines, query: url.Values{
		"ledger": {strconv.FormatBool(p.Ledger)}, "origin": {p.Origin},
		"branch": number(p.Branch), "offset": number(p.Offset), "size": number(p.Size),
	}})
	if err == nil && int64(len(data)) != p.Size {
		return nil, c.badAnswer("it has not the bytes that were asked for")
	}
	return data, err
}

// ExportNotes returns some of a volume's checkpoints, unchecked.
func (c *Client) ExportNotes(ctx context.Context, p api.Piece) (api.Notes, error) {
	query := url.Values{"ledger": {strconv.FormatBool(p.Ledger)}, "origin": {p.Origin}, "from": {p.From}}
	notes, err := ask[api.Notes](ctx, c, request{Route: api.GetExportNotes, query: query, maxAnswer: maxLogPage})
	if err != nil {
		return nil, err
	}
	return *notes, nil
}
