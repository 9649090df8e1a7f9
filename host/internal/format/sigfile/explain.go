package sigfile

import (
	"bytes"
	"cmp"
	"encoding/asn1"
	"fmt"
	"io"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// envelopes are the formats whose signature covers more than the file, so that no
// spelling of it could verify here. The patterns are compiled only after a failure.
var envelopes = []struct{ pattern, text string }{
	{`BEGIN SSH SIGNATURE`, "it is an OpenSSH signature; check it with ssh-keygen -Y verify"},
	{`BEGIN PGP MESSAGE`, "it is an OpenPGP message, which has the file in it; check it with gpg --verify"},
	{`BEGIN (PKCS7|CMS)`, cmsText},
	{`^untrusted comment:`, "it is a signature of minisign or signify; check it with that tool"},
	{`^eyJ[\w-]*\.[\w-]*\.[\w-]+$|(?s)^\{.*"protected"`,
		"it is a JWS, which also signs its header; " +
			"check it with a JOSE library and the key from key show --format jwk"},
	{`"dsseEnvelope"|"payloadType"`,
		"it is a DSSE envelope, which signs a statement about the file; check it with cosign verify-blob-attestation"},
	{`BEGIN [A-Z ]*(KEY|CERTIFICATE)`, "it is a key or a certificate, not a signature"},
}

const cmsText = "it is a CMS signature; check it with openssl cms -verify"

// Foreign says what a file is that holds no bare signature. It is "" for any other.
func Foreign(file []byte) string {
	text := bytes.TrimSpace(interceptor.DecodeText(file))
	for _, e := range envelopes {
		if regexp.MustCompile(e.pattern).Match(text) {
			return e.text
		}
	}
	var cms struct{ ContentType asn1.ObjectIdentifier }
	if _, err := asn1.Unmarshal(file, &cms); err == nil {
		return cmsText
	}
	switch {
	case len(text) == 0:
		return "the signature's file is empty"
	case !bytes.Equal(decode(file), file):
		return ""
	case bytes.Count(text, []byte("\uFFFD")) > 3,
		bytes.HasPrefix(file, []byte("\xff\xfe")) && len(file) > 66 && file[3] == 0 && file[5] == 0:
		return "the signature is neither hex nor base64, and was saved as text, as by > in Windows PowerShell; " +
			"write it with --output"
	case utf8.Valid(text):
		return "the signature's file is text, but not hex, base64 or JSON with a signature in it"
	}
	return ""
}

// Explain says why a signature did not verify under any of the keys, if the cause
// is its form or a near miss. Otherwise it returns "". The message may be nil.
// Nothing that it finds makes the signature valid.
func Explain(file []byte, keys []*registry.Key, message io.Reader) string {
	keys = slices.DeleteFunc(slices.Clone(keys),
		func(k *registry.Key) bool { return k.Opaque() || k.Status == registry.Revoked })
	if len(keys) == 0 {
		return ""
	}
	if what := Foreign(file); what != "" {
		return what
	}
	signature := decode(file)
	fitting := slices.DeleteFunc(slices.Clone(keys), func(k *registry.Key) bool { return !fits(k, signature) })
	if len(fitting) == 0 {
		return misfit(keys[len(keys)-1], signature)
	}
	m := readMessage(message)
	for _, key := range slices.Backward(fitting) {
		if miss := cmp.Or(nearMiss(key, m, signature), otherPadding(key, signature)); miss != "" {
			return miss
		}
	}
	return ""
}

func misfit(key *registry.Key, signature []byte) string {
	for _, end := range []string{"\r\n", "\n"} {
		if trimmed, ok := bytes.CutSuffix(signature, []byte(end)); ok && fits(key, trimmed) {
			return "a line end was added to the raw signature; copy it as bytes, or as base64"
		}
	}
	return fmt.Sprintf("its %d bytes are not a signature of a key like the pinned %s one; "+
		"it was cut short, or is another key's", len(signature), key.Algorithm)
}
