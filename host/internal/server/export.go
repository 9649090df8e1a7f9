package server

import (
	"cmp"
	"math"
	"strconv"

	"github.com/sealhost/sealhost/host/api"
)

var (
	pieceParams = []string{"ledger", "origin", "branch", "offset", "size"}
	notesParams = []string{"ledger", "origin", "from"}
)

func (c *call) piece() (p api.Piece, err error) {
	p.Origin, p.From = c.query.Get("origin"), c.query.Get("from")
	if p.Ledger, err = strconv.ParseBool(cmp.Or(c.query.Get("ledger"), "false")); err != nil {
		return p, invalid("ledger must be true or false")
	}
	var branch, offset error
	p.Branch, branch = c.intParam("branch", 0, math.MaxInt32)
	p.Offset, offset = c.intParam("offset", 0, math.MaxInt64)
	p.Size, err = c.intParam("size", 0, api.MaxPiece)
	return p, cmp.Or(branch, offset, err)
}

func getExport(c *call) error {
	p, err := c.piece()
	if err = cmp.Or(err, c.host.CheckExportable(c.ctx)); err != nil {
		return err
	}
	export, err := c.host.Offer().Export(c.ctx, p.Ledger)
	if err != nil {
		return err
	}
	return reply(c, export)
}

func getExportLines(c *call) error {
	p, err := c.piece()
	if err != nil {
		return err
	}
	data, err := c.host.Offer().ExportLines(c.ctx, p)
	if err != nil {
		return err
	}
	return c.send([]string{"application/octet-stream"}, data)
}

func getExportNotes(c *call) error {
	p, err := c.piece()
	if err != nil {
		return err
	}
	notes, err := c.host.Offer().ExportNotes(c.ctx, p)
	if err != nil {
		return err
	}
	return reply(c, notes)
}
