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
