package psi

import (
	"golang.org/x/mod/sumdb/tlog"
)

// WindowSize is the most leaves that a receipt's root covers.
const WindowSize = 256

// A Proof shows that a digest is a leaf under a receipt's root.
type Proof struct {
	Leaf      Hash   `json:"leaf"`
	LeafIndex int64  `json:"leaf_index"`
	TreeSize  int64  `json:"tree_size"`
	AuditPath []Hash `json:"audit_path"`
	// Root and RootMatchesReceipt are the issuer's claims, and prove nothing.
	Root               Hash `json:"root"`
	RootMatchesReceipt bool `json:"root_matches_receipt"`
}

// Check returns an error of kind Denied unless p leads from the receipt's
// digest to the receipt's root. It does not check the receipt: see
// [TrustAnchor.Check].
func (p *Proof) Check(r *Receipt) error {
	var root Hash
	switch {
	case p == nil:
		return failed(badProof, "it has no inclusion proof")
	case !r.isFor(p.Leaf):
		return failed(badProof, "the inclusion proof is for another digest")
	case p.TreeSize < 1 || p.TreeSize > WindowSize || p.LeafIndex != p.TreeSize-1:
		return failed(badProof, "the inclusion proof is for leaf %d of %d, not for the last of at most %d",
			p.LeafIndex, p.TreeSize, WindowSize)
	case root.UnmarshalText([]byte(r.MerkleRoot)) != nil:
		return failed(malformed, "merkle_root is not 64 hex digits")
	}
	path := make(tlog.RecordProof, len(p.AuditPath))
	for i, node := range p.AuditPath {
		path[i] = tlog.Hash(node)
	}
	if tlog.CheckRecord(path, p.TreeSize, tlog.Hash(root), p.LeafIndex, tlog.RecordHash(p.Leaf[:])) != nil {
		return failed(badProof, "the inclusion proof does not lead to the receipt's merkle_root")
	}
	return nil
}
