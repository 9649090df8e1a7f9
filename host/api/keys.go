package api

import (
	"time"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Key is a pinned key with its identity.
type Key struct {
	Identity string `json:"identity"`
	*registry.Key
	// Backend is the interceptor that holds the key, if one is known to.
	Backend string `json:"backend,omitzero"`
	// Purpose is what it may sign from now on, with commas. It is empty while the
	// key's first signature is still to decide.
	Purpose string `json:"purpose,omitzero"`
	// X509Expires is when its X.509 chain does.
	X509Expires time.Time `json:"x509_expires,omitzero"`
}

// A KeyChange is the request of [ChangeKey]. Its members are the flags of the command key.
type KeyChange struct {
	Identity string `json:"identity"`
	// Action is generate, pin, rotate, revoke, x509 or pgp.
	Action string `json:"action"`

	// These are for the first three. Generate has a rotation make its key.
	Algorithms []interceptor.Algorithm `json:"algorithms,omitempty"`
	Usage      []interceptor.Purpose   `json:"usage,omitempty"`
	RSABits    int                     `json:"rsa_bits,omitzero"`
	Generate   bool                    `json:"generate,omitzero"`

	// These are for revoke.
	KeyID  string `json:"key_id,omitzero"`
	Reason string `json:"reason,omitzero"`

	// X509 is a chain's DER. Without it, x509 has the key sign SelfSign as its subject.
	X509     []byte `json:"x509,omitempty"`
	SelfSign string `json:"self_sign,omitzero"`
	Days     int    `json:"days,omitzero"`

	PGPChange
}

// A PGPChange is what is to change in a key's OpenPGP certificate, or what a new one is to have.
type PGPChange struct {
	UserIDs []string `json:"user_ids,omitempty"`
	// Created is zero for the default. Expires is nil to leave it, and zero for never.
	Created time.Time  `json:"created,omitzero"`
	Expires *time.Time `json:"expires,omitempty"`
	// Replace starts over, without the user IDs and the expiry.
	Replace bool `json:"replace,omitzero"`
}

// A KeyList is the answer of [ListKeys].
type KeyList struct {
	Keys []Key `json:"keys"`
}

// A PublicKey is an identity's active key, and the answer of [GetPublicKey].
type PublicKey struct {
	Identity  string                `json:"identity_id"`
	PEM       string                `json:"public_key"`
	Algorithm interceptor.Algorithm `json:"algorithm"`
	KeyID     string                `json:"key_id"`
	// MaxMessage is the size of the largest message that fits a request.
	MaxMessage int                   `json:"max_message"`
	Usage      []interceptor.Purpose `json:"usage"`
	// OtherAlgorithms are those that a request may name in place of Algorithm.
	OtherAlgorithms []interceptor.Algorithm `json:"other_algorithms,omitempty"`
}

// A KeyQuestion asks a server how some keys stand. Its lists are sorted.
type KeyQuestion struct {
	Nonce      string   `json:"nonce"`
	Identities []string `json:"identities"`
	// KeyIDs find the revocation of a key that is pinned under another name.
	KeyIDs []string `json:"key_ids"`
}

// A KeyAnswer is the statement that a server's notary signs in reply.
type KeyAnswer struct {
	// Statement is JSON, as it was signed.
	Statement string `json:"statement"`
	Notary    string `json:"notary"`
	KeyID     string `json:"key_id"`
	// Signature is in hex.
	Signature string `json:"signature"`
	AuditSeq  int64  `json:"audit_seq"`
}
