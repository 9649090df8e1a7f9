package store

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Pack returns a value as a [Cache] holds it: a line that names its form, its JSON and
// a checksum. It returns nil for one that has no JSON.
func Pack[T any](magic string, value *T) []byte {
	body, err := json.Marshal(value)
	if err != nil {
		return nil
	}
	sum := sha256.Sum256(body)
	return slices.Concat([]byte(magic), body, sum[:])
}

// Unpack returns nil unless the data is whole, and of that form.
func Unpack[T any](magic string, data []byte) *T {
	rest, ok := bytes.CutPrefix(data, []byte(magic))
	if !ok || len(rest) < sha256.Size {
		return nil
	}
	body, sum := rest[:len(rest)-sha256.Size], rest[len(rest)-sha256.Size:]
	value := new(T)
	// Pack writes no name twice, so no time is spent on looking for that.
	unchecked := jsontext.AllowDuplicateNames(true)
	if sha256.Sum256(body) != [sha256.Size]byte(sum) || json.Unmarshal(body, value, unchecked) != nil {
		return nil
	}
	return value
}
