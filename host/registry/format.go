package registry

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/interceptor"
)

const version = 1

type keyringFile struct {
	Version int    `json:"version"`
	Keys    []*Key `json:"keys"`
}

// explain words a JSON error without the names of Go types and packages.
func explain(err error) error {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("bad JSON at byte %d: %w", e.ByteOffset, e.Err)
	}
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		if errors.Is(e.Err, json.ErrUnknownName) {
			return fmt.Errorf("unknown member %.80q", e.JSONPointer.LastToken())
		}
		return fmt.Errorf("the value at %.80q has the wrong type or form (times are RFC 3339, keys base64)",
			e.JSONPointer)
	}
	return err
}

// Parse reads a keyring.json.
func Parse(data []byte) ([]*Key, error) {
	// A misspelt "usage" must not come to mean every usage.
	var stored keyringFile
	err := json.Unmarshal(interceptor.DecodeText(data), &stored, json.RejectUnknownMembers(true))
	switch {
	case stored.Version > version:
		return nil, fmt.Errorf("it has version %d, which needs a newer sealhost", stored.Version)
	case err != nil:
		return nil, explain(err)
	case stored.Version != version || len(stored.Keys) == 0 || slices.Contains(stored.Keys, nil):
		return nil, errors.New("it needs version 1 and a list of keys")
	}
	seen, active := map[string]bool{}, 0
	for i, k := range stored.Keys {
		if err := k.Complete(); err != nil {
			return nil, fmt.Errorf("key %d: %w", i+1, err)
		}
		if k.Status == Active {
			active++
		}
		if active > 1 || (seen[k.ID] && !k.Opaque()) {
			return nil, fmt.Errorf("key %d is a second active key, or is listed twice", i+1)
		}
		seen[k.ID] = true
	}
	return stored.Keys, nil
}

// RevokedIn returns, by the ID of each key in a keyring.json, whether it is revoked.
// It reads no more than that takes, so an algorithm or a member that only a later
// release knows stops its own identity and no other.
func RevokedIn(data []byte) (map[string]bool, error) {
	var stored struct {
		Version int `json:"version"`
		Keys    []struct {
			ID     string `json:"key_id"`
			SPKI   []byte `json:"public_key"`
			Status string `json:"status"`
		} `json:"keys"`
	}
	if json.Unmarshal(interceptor.DecodeText(data), &stored) != nil || stored.Version != version ||
		len(stored.Keys) == 0 {
		_, err := Parse(data)
		return nil, err
	}
	revoked := map[string]bool{}
	for i, k := range stored.Keys {
		status := Status(strings.ToLower(k.Status))
		if status != Active && status != Retired && status != Revoked {
			return nil, fmt.Errorf("key %d: status %q is not active, retired or revoked", i+1, k.Status)
		}
		ids := []string{strings.ToLower(k.ID)}
		if k.ID == "" || status == Revoked {
			if key, err := NewKey(k.SPKI, "", nil); err == nil {
				ids = append(ids, key.ID)
			}
		}
		for _, id := range ids {
			revoked[id] = revoked[id] || status == Revoked
		}
	}
	delete(revoked, "")
	return revoked, nil
}

// Encode returns a keyring.json, unless [Parse] would refuse it.
func Encode(keys []*Key) ([]byte, error) {
	data, err := json.Marshal(keyringFile{version, keys}, jsontext.WithIndent("  "))
	if err != nil {
		return nil, err
	}
	if _, err := Parse(data); err != nil {
		return nil, fmt.Errorf("the changed keyring is not valid: %w", err)
	}
	return append(data, '\n'), nil
}
