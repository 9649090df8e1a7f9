package store

import (
	"context"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// A Finding is something that must be known even if the log goes back and every
// cache is deleted. None is ever removed: whoever reads one weighs it again.
type Finding struct {
	Kind FindingKind `json:"kind"`
	// Origin is that of the chain which it is about, if it is about one.
	Origin string       `json:"origin,omitzero"`
	Size   int64        `json:"size,omitzero"`
	Hash   journal.Hash `json:"hash,omitzero"`
	By     uint32       `json:"by,omitzero"`
}

// OfKey reports whether the finding is about a key, and so holds in every chain.
func (f Finding) OfKey() bool { return f.Kind == KeyRevoked || f.Kind == KeyServes }

// A FindingKind says what a [Finding] is of. The numbers are stored.
type FindingKind uint8

const (
	// KeyRevoked has the key's ID as its Hash.
	KeyRevoked FindingKind = 1
	// ChainDamaged has the head of the lines that link up.
	ChainDamaged FindingKind = 2
	// WitnessObjects has the Size that a witness has cosigned, and a checksum of its
	// key as By. Hash, unless it is zero, is a root at that size which it refused.
	WitnessObjects FindingKind = 3
	// KeyServes has the ID of a key that has signed as its Hash, and the number of its
	// purpose as its Size.
	KeyServes FindingKind = 4
)

// A Memory keeps findings apart from a log's lines. It works while the log is stopped.
type Memory interface {
	// Findings returns those of this machine, and those that others have shared.
	Findings(ctx context.Context) ([]Finding, error)
	// Keep adds findings to this machine's, and puts back any that it has lost
	// while this process ran. They are shared once the log is found to be behind.
	Keep(ctx context.Context, findings ...Finding) error
	// Share keeps a finding, and returns once every user of the log can read it.
	Share(ctx context.Context, finding Finding) error
}

// Lacking returns the findings that are in want and not in has, each once.
func Lacking(has, want []Finding) (lacking []Finding) {
	seen := make(map[Finding]bool, len(has))
	for _, f := range has {
		seen[f] = true
	}
	for _, f := range want {
		if !seen[f] {
			lacking, seen[f] = append(lacking, f), true
		}
	}
	return lacking
}
