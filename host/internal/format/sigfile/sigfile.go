// Package sigfile reads a signature as other tools spell it, and says why one that
// does not verify is a near miss. A spelling changes only how the signature's bytes
// are written. The algorithm is always the pinned one, whatever the file claims.
package sigfile

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/format/pubfile"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// pairSizes are the lengths of ECDSA's r and s side by side, as JOSE, Azure and
// PKCS#11 write them.
var pairSizes = map[interceptor.Algorithm]int{
	interceptor.ECDSAP256: 64, interceptor.ECDSAP384: 96, interceptor.ECDSAP521: 132,
}

// Readings returns the signatures that a file can mean under the algorithms, of
// which there is at least one. There are more only if the algorithms differ: 64
// bytes are a signature under both Ed25519 and P-256, and an opaque algorithm may
// write text.
func Readings(file []byte, algorithms []interceptor.Algorithm) [][]byte {
	decoded := decode(file)
	var readings [][]byte
	add := func(signature []byte) {
		if !slices.ContainsFunc(readings, func(r []byte) bool { return bytes.Equal(r, signature) }) {
			readings = append(readings, signature)
		}
	}
	isPair := func(a interceptor.Algorithm) bool { return len(decoded) > 0 && pairSizes[a] == len(decoded) }
	for _, a := range algorithms {
		switch {
		case !a.Known():
			add(file)
			add(decoded)
		case !isPair(a) || pubfile.IsDER(decoded):
			add(decoded)
		}
	}
	if slices.ContainsFunc(algorithms, isPair) {
		add(ecsig.ToDER(decoded))
	}
	if len(readings) == 0 {
		add(decoded)
	}
	return readings
}

// label matches what Vault and openssl dgst -hex write before a signature.
var label = regexp.MustCompile(`^"?vault:v\d+:|^[\w-]+ ?\(.*\) ?= `)

// decode takes the text off a signature. The bytes of a raw one are never all text.
func decode(file []byte) []byte {
	text := bytes.TrimSpace(interceptor.DecodeText(file))
	if bytes.HasPrefix(text, []byte("{")) {
		text = []byte(signatureMember(text))
	}
	if signature, ok := keytext.Decode(string(label.ReplaceAll(text, nil))); ok {
		return signature
	}
	return file
}

// signatureMember returns the signature in a service's answer or a bundle, or "".
func signatureMember(text []byte) string {
	type holder struct {
		Signature string `json:"signature"`
	}
	var doc struct {
		Ours      string `json:"signature"` // also Google's, and that of Azure's command line
		AWS       string `json:"Signature"`
		Azure     string `json:"value"`
		OldCosign string `json:"base64Signature"`
		Cosign    holder `json:"messageSignature"`
		Vault     holder `json:"data"`
	}
	if json.Unmarshal(text, &doc) != nil {
		return ""
	}
	return cmp.Or(doc.Ours, doc.AWS, doc.Azure, doc.OldCosign, doc.Cosign.Signature, doc.Vault.Signature)
}
