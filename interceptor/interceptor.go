// Package interceptor defines what a sealhost signing back end implements.
//
// The four methods of [Interceptor] make a working back end. [Configurer],
// [PublicKeyer] and [KeyGenerator] add to it. The same value can be registered
// with a host in process or served as a plugin by package rpc, and package
// conformance tests it.
//
// The host calls every method from many goroutines at once. It checks each
// signature against the identity's pinned public key and records it in the
// audit chain, so an interceptor does neither.
package interceptor

import "context"

// Limits that hold on both sides of the plugin boundary.
const (
	// MaxMessage is the size in bytes of the largest message signed whole.
	MaxMessage = 64 << 20
	// MaxProof is the size in bytes of the largest Proof, written as JSON.
	MaxProof = 4 << 10
)

// An Interceptor signs and verifies for the identities that it claims.
type Interceptor interface {
	// CanSign reports whether Sign should get the request. An error is not a
	// no: it ends routing. An error of kind [Denied] is a veto.
	CanSign(ctx context.Context, req *Request) (bool, error)
	// Sign signs the payload with the identity's key.
	Sign(ctx context.Context, req *SignRequest) (*Signature, error)
	// CanVerify reports whether Verify must accept the identity's signatures,
	// in addition to the pinned key.
	CanVerify(ctx context.Context, req *Request) (bool, error)
	// Verify reports whether the signature is valid. A bad or malformed
	// signature is false with a nil error; an error means no verdict.
	Verify(ctx context.Context, req *VerifyRequest) (bool, error)
}

// A Configurer takes settings. Configure is called once, before any other
// method. It must open no device and read no secret: a host that only verifies
// configures its plugins too.
type Configurer interface {
	Configure(ctx context.Context, req *ConfigureRequest) error
}

// A PublicKeyer can tell the public half of its keys, which lets
// "sealhost key pin" work. A missing key is an error of kind [NotFound].
type PublicKeyer interface {
	PublicKey(ctx context.Context, req *KeyRequest) (*PublicKey, error)
}

// A KeyGenerator makes keys. It never overwrites one: if the identity has a
// key and Rotate is not set, it returns an error of kind [Invalid].
type KeyGenerator interface {
	GenerateKey(ctx context.Context, req *GenerateRequest) (*PublicKey, error)
}

// A Purpose is the kind of thing that a signature is for.
type Purpose string

// The purposes.
const (
	Blob        Purpose = "blob"
	Certificate Purpose = "certificate"
	Receipt     Purpose = "receipt"
	Checkpoint  Purpose = "checkpoint"
)

// Purposes returns every purpose.
func Purposes() []Purpose { return []Purpose{Blob, Certificate, Receipt, Checkpoint} }

// A Request says who wants which identity, and what for.
type Request struct {
	Identity string
	// Purpose is empty when the host only wants to know who holds the key.
	Purpose Purpose
	// Subject is the run ID, file name or receipt ID. The caller chose it.
	Subject string
	// Caller is the local user or the server's authenticated caller.
	Caller string
	// RequestID is shared by the calls of one sequence and its audit entry.
	RequestID string
	// ArtefactSHA256 is the hex SHA-256 of what is to be signed, however it is sent.
	// It is empty if the caller gave only another kind of digest, or if there is
	// nothing to sign yet. CanSign is asked again before any signature.
	ArtefactSHA256 string
	// Claims are empty unless the caller proved itself with an OIDC token.
	Claims Claims
	// Metadata is the caller's own word on what is signed. Nothing has checked it.
	Metadata Metadata
}

// A Payload is what gets signed: a message or, under ECDSA and RSA only, its
// digest. If Digest is empty the payload is Message, which may be empty too.
type Payload struct {
	Message []byte `json:"data,omitzero"`
	Digest  []byte `json:"digest,omitzero"`
}

// A SignRequest asks for one signature.
type SignRequest struct {
	Request
	Payload
	// Algorithm is one of those that the identity is pinned with.
	Algorithm Algorithm
	// KeyID names the pinned key, for back ends that keep several versions.
	// It is empty under an opaque algorithm.
	KeyID string
}

// A Signature is the answer to a [SignRequest].
type Signature struct {
	Bytes     []byte
	Algorithm Algorithm
	Proof     Proof
}

// A Proof is what the back end wants in the audit entry, such as a token's
// serial number or a request ID. It must hold no secret.
type Proof map[string]string

// The proof of a refusal for want of approval has the request's ID, and its state.
const (
	ProofApprovalID    = "approval_id"
	ProofApprovalState = "approval_state"
)

// A VerifyRequest asks for a verdict on one signature.
type VerifyRequest struct {
	Request
	Payload
	Algorithm Algorithm
	// KeyID is as in [SignRequest].
	KeyID     string
	Signature []byte
}

// A KeyRequest asks for the key that an identity has now.
type KeyRequest struct {
	Identity string
}

// A GenerateRequest asks for a new key.
type GenerateRequest struct {
	Identity  string
	Algorithm Algorithm
	// Rotate asks for a successor to the identity's key. The old private key
	// must be kept; a back end that cannot keep it answers [Unsupported].
	Rotate bool
	// RSABits is the size of an RSA key, or 0 for [DefaultRSABits]. A back end
	// that lacks the size answers [Unsupported], and makes no key.
	RSABits int
}

// DefaultRSABits is the size of a new RSA key unless another is asked for.
const DefaultRSABits = 3072

// A PublicKey is the public half of an identity's key.
type PublicKey struct {
	// SPKI is the DER of the SubjectPublicKeyInfo.
	SPKI      []byte
	Algorithm Algorithm
	// MaxMessage is the size of the largest message that the key signs, or 0
	// if only the package's [MaxMessage] applies.
	MaxMessage int
	// Usage, if not empty, has the only purposes that the back end uses the key
	// for. The key is pinned for no others, unless the user names them.
	Usage []Purpose
	// Only, if not empty, has all the algorithms that the back end can use an RSA
	// key with. The key is pinned with no others.
	Only []Algorithm
}
