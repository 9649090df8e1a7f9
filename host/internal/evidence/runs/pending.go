package runs

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

const pendingDir = "pending"

// A pending certificate waits for approval. That is for its very bytes, which
// have a time in them, so they are kept for the next attempt: RUN.json has them,
// and RUN.signatures those that other signers have given meanwhile.
//
// The next attempt builds its own bytes, and takes over the time and the
// signatures only if they then come out the same.
type pending struct {
	path string // without its ending
	// signed is nil if there is none. The signatures are by role and key.
	signed     []byte
	signatures map[string]jsontext.Value
	// replaced is true while the files are of other bytes than signed.
	replaced bool
}

func (s Store) readPending(runID string) *pending {
	p := &pending{path: filepath.Join(s.Reports, pendingDir, runID), signatures: map[string]jsontext.Value{}}
	p.signed, _ = disk.ReadRegular(os.OpenFile, p.path+".json", certificate.MaxSize)
	if data, err := disk.ReadRegular(os.OpenFile, p.path+".signatures", certificate.MaxSize); err == nil {
		_ = json.Unmarshal(data, &p.signatures) // any that is lost is asked for again
	}
	return p
}

// A date is what makes two certificates of one run differ.
type date struct {
	timestamp string
	head      *audit.Head
}

func (p *pending) date() (d date, ok bool) {
	var m struct {
		Timestamp string `json:"timestamp"`
		Metadata  struct {
			Ours vc.Extension `json:"sealhost"`
		} `json:"metadata"`
	}
	if json.Unmarshal(p.signed, &m) != nil {
		return d, false
	}
	at, err := time.Parse(timeLayout, m.Timestamp)
	age := time.Since(at)
	return date{m.Timestamp, m.Metadata.Ours.AuditHead}, err == nil && age >= 0 && age < journal.MaxApprovalLife
}

// forBytes drops what was kept for other bytes, and reports whether any is left.
func (p *pending) forBytes(signed []byte) (kept bool) {
	kept = bytes.Equal(p.signed, signed)
	p.replaced = !kept
	if !kept || p.signatures == nil {
		p.signed, p.signatures = signed, map[string]jsontext.Value{}
	}
	return kept
}

func (p *pending) save() error {
	if err := p.write(); err != nil {
		return fmt.Errorf("cannot keep the certificate for its approval: %w", err)
	}
	return nil
}

func (p *pending) write() error {
	signatures, err := json.Marshal(p.signatures, jsontext.PreserveRawStrings(true))
	if err != nil {
		return err
	}
	if err := disk.MkdirAll(filepath.Dir(p.path), 0o755); err != nil {
		return err
	}
	if p.replaced {
		// In this order a crash leaves no signature beside bytes that it is not of.
		p.remove()
		if err := disk.WriteFile(p.path+".json", p.signed, 0o644); err != nil {
			return err
		}
		p.replaced = false
	}
	return disk.WriteFile(p.path+".signatures", signatures, 0o644)
}

func (p *pending) remove() {
	_ = os.Remove(p.path + ".signatures")
	_ = os.Remove(p.path + ".json")
}

func awaitsApproval(err error) bool {
	return interceptor.ProofOf(err)[interceptor.ProofApprovalID] != ""
}
