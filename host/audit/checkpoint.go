package audit

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// A Checkpoint commits to the first Size lines of a chain. Parsing one does
// not check who signed it; [Checkpoint.SignedBy] does.
type Checkpoint struct {
	Origin string
	Size   int64
	Root   tlog.Hash
	// Signers are the key names on the note, which sealhost sets to identities.
	// The names of witnesses, whose cosignatures have another form, are left out.
	Signers []string
	// Note is the signed note.
	Note []byte
}

// ParseCheckpoint reads a signed note.
func ParseCheckpoint(data []byte) (*Checkpoint, error) {
	c, err := parseCheckpoint(data)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "not a checkpoint: %w", err).
			WithHint("use the output of sealhost audit checkpoint, byte for byte")
	}
	return c, nil
}

func parseCheckpoint(data []byte) (*Checkpoint, error) {
	if len(data) > journal.MaxNote {
		return nil, errors.New("it is larger than the limit of 128 KiB")
	}
	data = interceptor.DecodeText(data)
	// Space around the note is outside the signed text.
	data = append(bytes.Clone(bytes.TrimSpace(data)), '\n')
	if bytes.Contains(data, []byte("\r")) {
		return nil, errors.New("its line ends were converted to CRLF, which changes the signed text")
	}
	_, err := note.Open(data, nil)
	unverified, ok := errors.AsType[*note.UnverifiedNoteError](err)
	if !ok {
		return nil, err
	}
	lines := strings.Split(unverified.Note.Text, "\n")
	if len(lines) < 4 || lines[0] == "" {
		return nil, errors.New("it needs an origin, a size and a root")
	}
	c := &Checkpoint{Origin: lines[0], Note: data}
	if c.Size, err = strconv.ParseInt(lines[1], 10, 62); err != nil || c.Size < 1 ||
		lines[1] != strconv.FormatInt(c.Size, 10) {
		return nil, fmt.Errorf("its size is %.40q", lines[1])
	}
	if c.Root, err = tlog.ParseHash(lines[2]); err != nil {
		return nil, fmt.Errorf("its root is %.60q", lines[2])
	}
	for _, sig := range unverified.Note.UnverifiedSigs {
		const keyHashSize = 4
		if raw, _ := base64.StdEncoding.DecodeString(sig.Base64); len(raw) == keyHashSize+ed25519.SignatureSize {
			c.Signers = append(c.Signers, sig.Name)
		}
	}
	return c, nil
}

// VerifierKey returns the key string that [note.NewVerifier] and
// [Checkpoint.SignedBy] take for the checkpoints of an identity.
func VerifierKey(identity string, key ed25519.PublicKey) (string, error) {
	return note.NewEd25519VerifierKey(identity, key)
}

// CheckVerifierKey returns an error unless key is a [VerifierKey] that can be trusted.
func CheckVerifierKey(key string) error {
	_, err := newVerifier(key)
	return err
}

func newVerifier(key string) (note.Verifier, error) {
	verifier, err := note.NewVerifier(key)
	if err != nil { // it is not quoted, as it may be a private key
		return nil, interceptor.Errorf(interceptor.Invalid, "the given key is not a verifier key").
			WithHint("sealhost key show ID prints it, as NAME+HASH+KEY")
	}
	typed, _ := base64.StdEncoding.DecodeString(strings.SplitN(key, "+", 3)[2]) // the library has read it
	_, err = interceptor.NewPublicKey(ed25519.PublicKey(typed[1:]))
	return verifier, err
}

// SignedBy reports whether the note has a valid signature by a [VerifierKey].
func (c *Checkpoint) SignedBy(verifierKey string) bool {
	verifier, err := newVerifier(verifierKey)
	if err != nil {
		return false
	}
	_, err = note.Open(c.Note, note.VerifierList(verifier))
	return err == nil
}

// SignCheckpoint returns the checkpoint of a tree. It calls sign once, for the
// Ed25519 signature that verifierKey accepts.
func SignCheckpoint(
	origin string, tree tlog.Tree, verifierKey string, sign func(text []byte) ([]byte, error),
) (*Checkpoint, error) {
	verifier, err := note.NewVerifier(verifierKey)
	if err != nil {
		return nil, err
	}
	text := fmt.Sprintf("%s\n%d\n%s\n", origin, tree.N, tree.Hash)
	signed, err := note.Sign(&note.Note{Text: text}, noteSigner{verifier, sign})
	if err != nil {
		return nil, err
	}
	return ParseCheckpoint(signed)
}

type noteSigner struct {
	note.Verifier
	sign func([]byte) ([]byte, error)
}

func (s noteSigner) Sign(text []byte) ([]byte, error) { return s.sign(text) }
