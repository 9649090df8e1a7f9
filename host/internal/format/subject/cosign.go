package subject

import (
	"bytes"
	"crypto"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/text"
)

// Cosign describes a message from cosign: an attestation, an image's signature,
// or else a blob.
func Cosign(message []byte) string {
	for _, describe := range []func([]byte) string{attestation, image} {
		if text := describe(message); text != "" {
			return text
		}
	}
	return "cosign blob " + sha256Of(message)
}

// CosignDigest describes a blob of which only the digest is at hand.
func CosignDigest(hash crypto.Hash, digest []byte) string {
	return line("cosign blob %s:%x", strings.ToLower(strings.ReplaceAll(hash.String(), "-", "")), digest)
}

// image reads the "simple signing" payload.
func image(message []byte) string {
	var payload struct {
		Critical struct {
			Identity struct {
				Reference string `json:"docker-reference"`
			} `json:"identity"`
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			} `json:"image"`
		} `json:"critical"`
	}
	if json.Unmarshal(message, &payload) != nil || payload.Critical.Image.Digest == "" {
		return ""
	}
	name, _, _ := strings.Cut(payload.Critical.Identity.Reference, "@")
	return line("cosign image %s@%s", text.Clip(name, maxField), text.Clip(payload.Critical.Image.Digest, maxField))
}

// attestation reads an in-toto statement in DSSE's encoding for signing:
// "DSSEv1", and then the payload's type and the payload, each after its length.
func attestation(message []byte) string {
	rest, ok := bytes.CutPrefix(message, []byte("DSSEv1"))
	if !ok {
		return ""
	}
	_, rest = cutCounted(rest)
	payload, rest := cutCounted(rest)
	var statement struct {
		PredicateType string `json:"predicateType"`
		Subject       []struct {
			Name   string            `json:"name"`
			Digest map[string]string `json:"digest"`
		} `json:"subject"`
	}
	if len(rest) > 0 || json.Unmarshal(payload, &statement) != nil || len(statement.Subject) == 0 {
		return ""
	}
	var artefacts []string
	for _, s := range statement.Subject {
		parts := []string{text.Clip(s.Name, maxField)}
		for _, hash := range slices.Sorted(maps.Keys(s.Digest)) {
			parts = append(parts, hash+":"+s.Digest[hash])
		}
		artefacts = append(artefacts, strings.TrimPrefix(strings.Join(parts, "@"), "@"))
	}
	count := ""
	if len(artefacts) > 1 { // the list may be cut short
		count = fmt.Sprintf("%d subjects: ", len(artefacts))
	}
	return line("cosign attestation %s of %s%s", field(statement.PredicateType), count, strings.Join(artefacts, ", "))
}

// cutCounted cuts " LENGTH VALUE" from the start of data. The value is nil if
// that is not there.
func cutCounted(data []byte) (value, rest []byte) {
	length, after, _ := bytes.Cut(bytes.TrimPrefix(data, []byte(" ")), []byte(" "))
	n, err := strconv.Atoi(string(length))
	if err != nil || n < 0 || n > len(after) {
		return nil, data
	}
	return after[:n], after[n:]
}
