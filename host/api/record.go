package api

import "github.com/sealhost/sealhost/host/audit"

// A Line is an entry that a look-up found, or a warning of what it left out.
type Line struct {
	Entry *audit.Entry
	// Bytes are the entry as it is stored, without its newline. They are valid
	// only until the next line.
	Bytes []byte
	// Origin is that of its chain. Aside is true for an entry that is kept beside
	// an archive and is not in it.
	Origin string
	Aside  bool
	// Warning is set, and Entry is nil, where something was left out. Away is true
	// if that is a whole archive, which concerns every reader.
	Warning string
	Away    bool
}

// A ProofQuery asks for the entry in which a signature was made.
type ProofQuery struct {
	Signature []byte
	// Identity, if set, is who made it. Two identities that share a key can
	// make the same signature.
	Identity string
	// RunID, if set, is the run for whose certificate it was made. Otherwise an
	// entry for a blob is preferred to one for another purpose.
	RunID string
	// Under, if set, is the checkpoint to prove against, in place of the latest.
	Under *audit.Checkpoint
	// Within is how a server keeps a caller to the entries that it may see.
	Within func(identity string) bool
}

// An Export is the answer of [GetExport]: all that there is to copy.
type Export struct {
	// Chain and Ledger have their volumes, oldest first, less those that were moved away.
	Chain    []Volume                 `json:"chain"`
	Ledger   []Volume                 `json:"ledger"`
	Keyrings map[string]StoredKeyring `json:"keyrings"`
}

// A Volume is the lines of one origin.
type Volume struct {
	Origin string `json:"origin"`
	// Sizes has the number of its bytes, and then that of each branch's.
	Sizes []int64 `json:"sizes"`
	// Checkpoints are their names, oldest first, and Stamped those that have a time stamp.
	Checkpoints []string `json:"checkpoints"`
	Stamped     []string `json:"stamped"`
}

// A StoredKeyring has an identity's files.
type StoredKeyring struct {
	JSON []byte `json:"keyring,omitempty"`
	PEM  []byte `json:"public_key,omitempty"`
}

// A Piece asks [GetExportLines] for bytes of a volume, or [GetExportNotes] for its checkpoints.
type Piece struct {
	Ledger bool
	Origin string
	// Branch is 0 for the volume itself, and counts from 1 for its branches.
	Branch, Offset, Size int64
	// From is the name of the first checkpoint.
	From string
}

// MaxPiece is the most bytes that one answer of [GetExportLines] has.
const MaxPiece = 1 << 20

// Notes is the answer of [GetExportNotes], by their names.
type Notes map[string]Note

// A Note is a stored checkpoint, and its time stamp if it has one.
type Note struct {
	Text  []byte `json:"text"`
	Stamp []byte `json:"stamp,omitempty"`
}
