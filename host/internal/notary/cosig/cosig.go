// Package cosig checks the cosignatures of witnesses on a checkpoint, as C2SP's
// tlog-cosignature defines them. It does no I/O.
package cosig

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/sealhost/sealhost/interceptor"
)

// A Key is a witness's verifier key.
type Key struct {
	verifier note.Verifier
	// public is the key without its name and type. An Ed25519 cosignature does not
	// cover the name, so whoever has one can repeat it under any other.
	public string
}

// ParseKey reads NAME+HASH+KEY. An Ed25519 key may have the type of a plain note
// signature, as litewitness prints it, or that of cosignature/v1.
func ParseKey(text string) (*Key, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "PRIVATE+KEY+") {
		return nil, interceptor.Errorf(interceptor.Invalid,
			"a witness's private key was given in place of its verifier key")
	}
	refuse := func(why string) error {
		return interceptor.Errorf(interceptor.Invalid, "%.140q is not a witness's verifier key: %s", text, why).
			WithHint("the witness's operator publishes it, as NAME+HASH+KEY")
	}
	name, rest, _ := strings.Cut(text, "+")
	hash, encoded, _ := strings.Cut(rest, "+")
	typed, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(typed) == 0 {
		return nil, refuse("it does not end in a key")
	}
	verifier, err := formats.NewVerifierForCosignatureV1(text)
	if err != nil {
		return nil, refuse("it needs a name, and an Ed25519 or ML-DSA-44 key")
	}
	sum := sha256.Sum256(append([]byte(name+"\n"), typed...))
	if !strings.EqualFold(hash, fmt.Sprintf("%x", sum[:4])) {
		return nil, refuse("its hash does not fit its name and key")
	}
	if public := typed[1:]; len(public) == ed25519.PublicKeySize {
		if _, err := interceptor.NewPublicKey(ed25519.PublicKey(public)); err != nil {
			return nil, refuse(err.Error())
		}
	}
	return &Key{verifier: verifier, public: string(typed[1:])}, nil
}

// Name returns the witness's name.
func (k *Key) Name() string { return k.verifier.Name() }

// ID returns a short name for the key itself.
func (k *Key) ID() string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(k.public))) }

// Same reports whether both are one key, however it is written or named.
func (k *Key) Same(other *Key) bool { return k.public == other.public }

// Line returns the line of the note that has the key's valid cosignature, with
// its newline, or nil.
func (k *Key) Line(signed []byte) []byte {
	opened, err := note.Open(signed, note.VerifierList(k.verifier))
	if err != nil {
		return nil
	}
	return fmt.Appendf(nil, "— %s %s\n", opened.Sigs[0].Name, opened.Sigs[0].Base64)
}

// Signed reports whether the note has the key's valid cosignature.
func (k *Key) Signed(signed []byte) bool { return k.Line(signed) != nil }

// Put returns the note with one of the key's lines at its end. Any other line that
// claims to be the key's is dropped, since a verifier reads only the first.
func (k *Key) Put(signed, line []byte) []byte {
	kept := keepSignatures(signed, func(name string, raw []byte) bool {
		return name != k.Name() || binary.BigEndian.Uint32(raw) != k.verifier.KeyHash()
	})
	return append(kept, line...)
}

// Strip returns the note with only its plain Ed25519 signatures.
func Strip(signed []byte) []byte {
	return keepSignatures(signed,
		func(_ string, raw []byte) bool { return len(raw) == keyHashSize+ed25519.SignatureSize })
}

const keyHashSize = 4

// keepSignatures copies a note. It gives keep each signature, after its key's hash.
func keepSignatures(signed []byte, keep func(name string, raw []byte) bool) []byte {
	text, signatures, _ := bytes.Cut(signed, []byte("\n\n"))
	kept := fmt.Appendf(nil, "%s\n\n", text)
	for line := range strings.Lines(string(signatures)) {
		name, encoded, _ := strings.Cut(strings.TrimPrefix(line, "— "), " ")
		if raw, err := base64.StdEncoding.DecodeString(encoded); err == nil && len(raw) > keyHashSize &&
			keep(name, raw) {
			kept = append(kept, line...)
		}
	}
	return kept
}

// A Policy says which cosignatures a checkpoint needs. The zero Policy demands none.
type Policy struct {
	// witnesses has, for each key, the ways in which it was given.
	witnesses [][]*Key
	quorum    int
}

// NewPolicy demands the cosignatures of quorum of the keys, or of all if that is
// zero. A key that is given twice counts once.
func NewPolicy(keys []string, quorum int) (Policy, error) {
	var parsed []*Key
	for _, text := range keys {
		key, err := ParseKey(text)
		if err != nil {
			return Policy{}, err
		}
		parsed = append(parsed, key)
	}
	p := AllOf(parsed)
	if quorum < 0 || quorum > p.quorum {
		return Policy{}, interceptor.Errorf(interceptor.Invalid,
			"a quorum of %d cannot be met by %d different witness key(s)", quorum, p.quorum)
	}
	if quorum > 0 {
		p.quorum = quorum
	}
	return p, nil
}

// AllOf demands the cosignature of each of the keys.
func AllOf(keys []*Key) Policy {
	var p Policy
	for _, key := range keys {
		i := slices.IndexFunc(p.witnesses, func(same []*Key) bool { return same[0].Same(key) })
		if i < 0 {
			p.witnesses = append(p.witnesses, []*Key{key})
		} else {
			p.witnesses[i] = append(p.witnesses[i], key)
		}
	}
	p.quorum = len(p.witnesses)
	return p
}

// Quorum returns how many cosignatures the policy demands.
func (p Policy) Quorum() int { return p.quorum }

// Cosigners returns the names of the witnesses that have cosigned the note, and
// of those that have not.
func (p Policy) Cosigners(signed []byte) (present, missing []string) {
	for _, same := range p.witnesses {
		if i := slices.IndexFunc(same, func(k *Key) bool { return k.Signed(signed) }); i >= 0 {
			present = append(present, same[i].Name())
		} else {
			missing = append(missing, same[0].Name())
		}
	}
	return present, missing
}

// Check returns an error of kind Denied unless the note has enough cosignatures.
func (p Policy) Check(signed []byte) error {
	present, missing := p.Cosigners(signed)
	if len(present) >= p.quorum {
		return nil
	}
	return interceptor.Errorf(interceptor.Denied, "it has %d of the %d cosignature(s) demanded, and none by %.300q",
		len(present), p.quorum, strings.Join(missing, ", ")).
		WithHint("once the witness answers, sealhost audit checkpoint gets one; then ask for a new proof")
}
