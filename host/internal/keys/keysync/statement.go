// Package keysync carries a server's rotations and revocations to a machine that
// has pinned its keys.
//
// The machine sends a question with a fresh nonce. The server's notary signs a
// statement that repeats the question and answers all of it. So an answer cannot
// be forged, replayed or shortened without the notary's key, and neither can the
// question be changed on its way. Entries with inclusion proofs would not do: a
// proof cannot show that no revocation was left out.
package keysync

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxAsked           = 10_000
	minNonce, maxNonce = 16, 128
)

// checkQuestion returns an error of kind Invalid for a question that is not well formed.
func checkQuestion(q *api.KeyQuestion) error {
	if len(q.Nonce) < minNonce || len(q.Nonce) > maxNonce {
		return interceptor.Errorf(interceptor.Invalid, "the nonce must have from %d to %d bytes", minNonce, maxNonce)
	}
	for _, list := range [][]string{q.Identities, q.KeyIDs} {
		if len(list) > maxAsked {
			return interceptor.Errorf(interceptor.Invalid,
				"a statement is of at most 10,000 identities and 10,000 keys")
		}
		if !slices.Equal(list, sortedSet(list)) {
			return interceptor.Errorf(interceptor.Invalid, "identities and key_ids must be sorted, without repeats")
		}
	}
	for _, identity := range q.Identities {
		if err := registry.CheckIdentity(identity); err != nil {
			return err
		}
	}
	return nil
}

func sortedSet(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

func sameQuestion(q, other *api.KeyQuestion) bool {
	return q.Nonce == other.Nonce && slices.Equal(q.Identities, other.Identities) &&
		slices.Equal(q.KeyIDs, other.KeyIDs)
}

type statement struct {
	Question api.KeyQuestion `json:"question"`
	// Keyrings are those of the identities that the server has.
	Keyrings []*registry.Keyring `json:"keyrings"`
	// Revoked are those of the question's key IDs that are.
	Revoked []string `json:"revoked"`
}

// signedText is short enough for any back end. It cannot pass for a checkpoint,
// which has three lines or more, nor a checkpoint for it.
func signedText(statement string) []byte {
	return fmt.Appendf(nil, "sealhost key statement v1\nsha256:%x\n", sha256.Sum256([]byte(statement)))
}
