package audit

import (
	"fmt"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// The events that a chain writes by itself.
const (
	EventGenesis   = journal.Genesis
	EventRecovered = journal.Recovered
)

type genesisMembers struct {
	Version int    `json:"version,omitzero"`
	Origin  string `json:"origin,omitzero"`
	// Previous is the head of the chain that this one continues.
	Previous *Head `json:"previous,omitzero"`
	// Supersedes lists the origins that take no more entries since this chain began.
	Supersedes []string `json:"supersedes,omitempty"`

	BadLines  int64  `json:"bad_lines,omitzero"`
	BadSHA256 string `json:"bad_sha256,omitzero"`
}

var genesisKind = kind{
	apply: func(f *facts, e *Entry) { f.Origin = e.Origin },
	list:  func(e *Entry) string { return e.Origin },
}

var recoveredKind = kind{
	list: func(e *Entry) string { return fmt.Sprintf("after %d torn line(s)", e.BadLines) },
}
