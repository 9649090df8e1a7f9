package pgp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/sha256"
	"encoding"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Form is a kind of file that holds a signature.
type Form int

// The forms. The first two are detached.
const (
	Binary Form = iota
	Armoured
	Clear
)

// heldBack is how much of a cleartext is written only once it has its signature.
const heldBack = 1 << 20

// Status returns gpg's lines, for programs that read its status, on a signature from [Sign].
func Status(sig *api.Signature) string {
	s, form := sig.OpenPGPSuffix, "D"
	if s[1] == ofText {
		form = "C"
	}
	return fmt.Sprintf("[GNUPG:] BEGIN_SIGNING H%d\n[GNUPG:] SIG_CREATED %s %d %[1]d %02[4]x %[5]d %[6]X\n",
		s[3], form, s[2], s[1], binary.BigEndian.Uint32(s[8:12]), s[15:35])
}

// Sign hashes the file that r holds, has the service sign it, and writes the result.
func Sign(
	ctx context.Context, service api.Signing, req api.SignRequest, form Form, r io.Reader, w io.Writer,
) (*api.Signature, error) {
	key, err := service.SigningKey(ctx, req.Identity, interceptor.Blob, req.Subject)
	if err != nil {
		return nil, err
	}
	// The host judges the algorithm, so that a refusal is on record.
	fitting, _ := Algorithm(req.Identity, key, 0)
	req.Algorithm, req.KeyID = cmp.Or(req.Algorithm, fitting, key.Algorithm), cmp.Or(req.KeyID, key.ID)
	h, out := api.OpenPGPHash(req.Algorithm), bufio.NewWriterSize(w, heldBack)
	if form == Clear {
		fmt.Fprintf(out, "%s\nHash: %s\n\n", beginMessage, hashName(h))
	}
	if req.OpenPGP, err = request(r, h, form == Clear, out); err != nil {
		return nil, err
	}
	sig, err := service.Sign(ctx, &req)
	if err != nil {
		return nil, err
	}
	// All but the time and the fingerprint is known here.
	want := newSuffix(signatureType(form == Clear), req.Algorithm, registry.Fingerprint{}, time.Time{})
	if len(sig.OpenPGPSuffix) != len(want) || !bytes.HasPrefix(sig.OpenPGPSuffix, want[:8]) {
		return nil, interceptor.Errorf(interceptor.Unavailable, "the server's answer is no such OpenPGP signature")
	}
	digest, _ := req.OpenPGP.Sum(req.Algorithm, sig.OpenPGPSuffix) // the state is our own
	file := signaturePacket(req.Algorithm, sig.OpenPGPSuffix, digest, sig.Bytes)
	if form != Binary {
		file = armour(signatureBlock, file)
	}
	_, _ = out.Write(file) // Flush has the error
	return sig, out.Flush()
}

func request(r io.Reader, h crypto.Hash, isText bool, shown io.Writer) (*api.OpenPGP, error) {
	own := sha256.New()
	if !isOwnSHA256(h, isText) {
		r = io.TeeReader(r, own)
	}
	d, err := hashDocument(r, h, isText, shown)
	if err != nil {
		return nil, err
	}
	if isOwnSHA256(h, isText) {
		own = d.sum
	}
	state, err := d.sum.(encoding.BinaryMarshaler).MarshalBinary()
	return &api.OpenPGP{HashState: state, Text: isText, SHA256: own.Sum(nil)}, err
}

func isOwnSHA256(h crypto.Hash, isText bool) bool { return h == crypto.SHA256 && !isText }

// A Completion is a host's part of a request.
type Completion struct {
	Payload interceptor.Payload
	Suffix  []byte
	// Document is the [Document.Name] of what was hashed.
	Document string
	// Checked is true if that shows the request's SHA-256 to be right.
	Checked bool
}

// Complete dates a request, and names the key in it. The key's default algorithm is the request's.
func Complete(identity string, key *registry.Key, req *api.OpenPGP, now time.Time) (*Completion, error) {
	if _, err := Algorithm(identity, key, 0); err != nil {
		return nil, err
	}
	if err := CheckHas(identity, key); err != nil {
		return nil, err
	}
	if schemeOf(key.Algorithm).kind == 0 {
		return nil, denied("OpenPGP has no signature with %s", key.Algorithm).WithHint("name no algorithm")
	}
	if expires := key.PGP.Expires; !expires.IsZero() && !now.Before(expires) {
		return nil, denied("the OpenPGP certificate of %q expired at %s", identity, key.PGP.Expiry()).
			WithHint("where the key is: sealhost key pgp %s --expires DATE", identity)
	}
	digest, err := req.Sum(key.Algorithm, nil)
	if err != nil {
		return nil, err
	}
	h := api.OpenPGPHash(key.Algorithm)
	c := &Completion{Document: documentName(h, req.Text, digest), Checked: isOwnSHA256(h, req.Text)}
	if c.Checked && !bytes.Equal(digest, req.SHA256) {
		return nil, denied("the request's sha256 is not that of the bytes that it has hashed")
	}
	c.Suffix = newSuffix(signatureType(req.Text), key.Algorithm, key.PGP.Fingerprint, now)
	digest, err = req.Sum(key.Algorithm, c.Suffix)
	c.Payload = api.OpenPGPPayload(key.Algorithm, digest)
	return c, err
}
