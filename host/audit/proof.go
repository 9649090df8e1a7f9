package audit

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/interceptor"
)

// A Proof shows, to someone without the chain, that a checkpoint covers an
// entry (inclusion) or all that an older checkpoint did (consistency). Hashes
// is the RFC 6962 proof, as [tlog.CheckRecord] or [tlog.CheckTree] takes it.
type Proof struct {
	// Seq and Entry, the line without its newline, make an inclusion proof.
	Seq   int64  `json:"seq,omitzero"`
	Entry string `json:"entry,omitzero"`
	// OldCheckpoint makes a consistency proof.
	OldCheckpoint string      `json:"old_checkpoint,omitzero"`
	Checkpoint    string      `json:"checkpoint"`
	Hashes        []tlog.Hash `json:"hashes"`
	// Approvals are the proofs of a signature's request for approval, and of its decisions.
	Approvals []*Proof `json:"approvals,omitempty"`
}

// flatten returns each proof, and then those of its approvals.
func flatten(proofs []*Proof) (all []*Proof) {
	for _, p := range proofs {
		all = append(append(all, p), p.Approvals...)
	}
	return slices.DeleteFunc(all, func(p *Proof) bool { return p == nil })
}

// ParseProof reads a proof's JSON.
func ParseProof(data []byte) (*Proof, error) {
	var p Proof
	if err := json.Unmarshal(interceptor.DecodeText(data), &p); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "not a proof: %w", err).
			WithHint("use the output of sealhost audit prove")
	}
	return &p, nil
}

// Check verifies the proof, and that trust accepts each checkpoint in it. It
// returns the newer checkpoint. A proof that fails is an error of kind Denied.
func (p *Proof) Check(trust func(*Checkpoint) error) (*Checkpoint, error) {
	if (p.Entry == "") == (p.OldCheckpoint == "") {
		return nil, interceptor.Errorf(interceptor.Denied, "a proof needs either an entry or an old checkpoint")
	}
	open := func(text string) (*Checkpoint, error) {
		c, err := ParseCheckpoint([]byte(text))
		if err != nil {
			return nil, interceptor.Errorf(interceptor.Denied, "%w", err)
		}
		if err := trust(c); err != nil {
			return nil, fmt.Errorf("the checkpoint at %d lines: %w", c.Size, err)
		}
		return c, nil
	}
	c, err := open(p.Checkpoint)
	if err != nil {
		return nil, err
	}
	if p.Entry != "" {
		if tlog.CheckRecord(p.Hashes, c.Size, c.Root, p.Seq, tlog.RecordHash([]byte(p.Entry))) != nil {
			return nil, interceptor.Errorf(interceptor.Denied, "the entry is not at seq %d under the checkpoint", p.Seq)
		}
		return c, nil
	}
	old, err := open(p.OldCheckpoint)
	if err != nil {
		return nil, err
	}
	if old.Origin != c.Origin || tlog.CheckTree(p.Hashes, c.Size, c.Root, old.Size, old.Root) != nil {
		return nil, interceptor.Errorf(interceptor.Denied, "the checkpoint at %d lines does not extend the one at %d",
			c.Size, old.Size)
	}
	return c, nil
}

// StartsFrom reports whether the proof is one of consistency with c.
func (p *Proof) StartsFrom(c *Checkpoint) bool {
	old, err := ParseCheckpoint([]byte(p.OldCheckpoint))
	return err == nil && old.Origin == c.Origin && old.Size == c.Size && old.Root == c.Root
}
