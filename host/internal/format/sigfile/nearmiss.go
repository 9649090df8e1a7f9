package sigfile

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/fips140"
	"crypto/rsa"
	_ "crypto/sha1" // only to name a signature that uses it
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"math/big"

	"github.com/cloudflare/circl/sign"

	"github.com/sealhost/sealhost/host/internal/format/pubfile"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
)

// maxExplained is the size of the largest file that is hashed again to explain a failure.
const maxExplained = 1 << 30

var hashes = usableHashes()

func usableHashes() []crypto.Hash {
	sha2 := []crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512, crypto.SHA224}
	if fips140.Enforced() {
		return sha2
	}
	return append(sha2, crypto.SHA1)
}

// A message is the file that the signature was checked against.
type message struct {
	digests map[crypto.Hash][]byte
	whole   []byte // nil if it is too large to keep
}

// readMessage returns nil if r is nil or fails.
func readMessage(r io.Reader) *message {
	if r == nil {
		return nil
	}
	states := map[crypto.Hash]hash.Hash{}
	r = io.LimitReader(r, maxExplained)
	for _, h := range hashes {
		states[h] = h.New()
		r = io.TeeReader(r, states[h])
	}
	head, err := io.ReadAll(io.LimitReader(r, interceptor.MaxMessage))
	if err != nil {
		return nil
	}
	more, err := io.Copy(io.Discard, r)
	if err != nil {
		return nil
	}
	m := &message{digests: map[crypto.Hash][]byte{}}
	if more == 0 {
		m.whole = head
	}
	for h, state := range states {
		m.digests[h] = state.Sum(nil)
	}
	return m
}

// fits reports whether a signature has the shape of one by the key.
func fits(key *registry.Key, signature []byte) bool {
	switch public := key.Public().(type) {
	case ed25519.PublicKey:
		return len(signature) == ed25519.SignatureSize
	case *ecdsa.PublicKey:
		return pubfile.IsDER(signature) || len(signature) == pairSizes[key.Algorithm]
	case *rsa.PublicKey:
		return len(signature) == public.Size()
	case sign.PublicKey:
		return len(signature) == public.Scheme().SignatureSize()
	}
	return false
}

// nearMiss describes a signature that the key did make, but in another way than
// its pin says, or of a copy of the file.
func nearMiss(key *registry.Key, m *message, signature []byte) string {
	if m == nil {
		return ""
	}
	if len(signature) == pairSizes[key.Algorithm] {
		signature = ecsig.ToDER(signature)
	}
	exact := interceptor.Payload{Message: m.whole}
	if h := key.Algorithm.Hash(); h != 0 {
		exact = interceptor.Payload{Digest: m.digests[h]}
	}
	if key.Algorithm.Verify(key.Public(), exact, signature) {
		return "" // it is good, and an interceptor vetoed it
	}
	if how := otherScheme(key, m, signature); how != "" {
		return fmt.Sprintf("the key signed this file with %s, but is pinned with %s; "+
			"sign it again as pinned, or import the key under another identity with --algorithm", how, key.Algorithm)
	}
	signed := func(data []byte) bool {
		return key.Algorithm.Verify(key.Public(), interceptor.Payload{Message: data}, signature)
	}
	for _, h := range hashes {
		if signed(m.digests[h]) || signed([]byte(hex.EncodeToString(m.digests[h]))) {
			return fmt.Sprintf("the key signed the file's %s digest as if that were the file; "+
				"sign the file itself, or tell the signer that it is given a digest", h)
		}
	}
	if m.whole == nil {
		return ""
	}
	unix := bytes.ReplaceAll(m.whole, []byte("\r\n"), []byte("\n"))
	switch {
	case signed(unix), signed(bytes.ReplaceAll(unix, []byte("\n"), []byte("\r\n"))):
		return "the key signed this file with other line ends; " +
			"a copy converted them, as git's autocrlf does, so mark it -text in .gitattributes"
	case signed(bytes.TrimRight(m.whole, "\r\n")), signed(append(bytes.Clone(m.whole), '\n')):
		return "the key signed this file with another ending: a final line end was added or lost"
	case signed(interceptor.DecodeText(m.whole)), signed(interceptor.DecodeText(unix)):
		return "the key signed this file before it was saved again with a byte order mark"
	}
	return ""
}

// otherScheme names the padding and the hash under which a signature does verify.
func otherScheme(key *registry.Key, m *message, signature []byte) string {
	for _, h := range hashes {
		digest := m.digests[h]
		switch public := key.Public().(type) {
		case ed25519.PublicKey:
			if h == crypto.SHA512 &&
				ed25519.VerifyWithOptions(public, digest, signature, &ed25519.Options{Hash: h}) == nil {
				return "Ed25519ph"
			}
		case *ecdsa.PublicKey:
			if ecdsa.VerifyASN1(public, digest, signature) {
				return "ECDSA and " + h.String()
			}
		case *rsa.PublicKey:
			if how := rsaScheme(public, h, digest, signature); how != "" {
				return how
			}
		}
	}
	return ""
}

func rsaScheme(public *rsa.PublicKey, h crypto.Hash, digest, signature []byte) string {
	switch {
	case rsa.VerifyPKCS1v15(public, h, digest, signature) == nil:
		return "PKCS#1 v1.5 padding and " + h.String()
	case !fips140.Enforced() && rsa.VerifyPKCS1v15(public, 0, digest, signature) == nil: // it panics under fips140=only
		return "PKCS#1 v1.5 padding around a bare " + h.String() + " digest (openssl pkeyutl without -pkeyopt digest)"
	case rsa.VerifyPSS(public, h, digest, signature, &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash}) == nil:
		return "PSS padding and " + h.String()
	case rsa.VerifyPSS(public, h, digest, signature, nil) == nil:
		return "PSS padding, " + h.String() +
			" and a salt that is not as long as the hash (openssl needs -sigopt rsa_pss_saltlen:digest)"
	}
	return ""
}

// otherPadding names the padding of an RSA signature, if it is not the pinned one.
// That takes no message, so it also helps where the file cannot be read again.
func otherPadding(key *registry.Key, signature []byte) string {
	public, ok := key.Public().(*rsa.PublicKey)
	if !ok {
		return ""
	}
	opened := new(big.Int).Exp(new(big.Int).SetBytes(signature), big.NewInt(int64(public.E)), public.N)
	isPKCS1 := bytes.HasPrefix(opened.FillBytes(make([]byte, public.Size())),
		[]byte("\x00\x01\xff\xff\xff\xff\xff\xff\xff\xff"))
	if _, pinnedPSS := key.Algorithm.SignerOpts().(*rsa.PSSOptions); isPKCS1 && pinnedPSS {
		return fmt.Sprintf("the signature has PKCS#1 v1.5 padding, but the key is pinned with %s", key.Algorithm)
	}
	return ""
}
