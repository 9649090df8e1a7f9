package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A survey is what all keyrings say of their keys, by key ID.
type survey struct {
	revoked map[string]bool
	names   map[string][]string

	at      time.Time
	updates int64 // of the store, before it was read
}

// Revoked reports whether any identity has revoked the key with this ID.
func (r *Registry) Revoked(keyID string) (bool, error) {
	s, err := r.survey()
	return err == nil && s.revoked[keyID], err
}

// RevokedKeys returns the IDs of all keys that are revoked, sorted.
func (r *Registry) RevokedKeys() ([]string, error) {
	s, err := r.survey()
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(s.revoked)), nil
}

// Names returns the identities that have the key with this ID, whatever its status.
func (r *Registry) Names(keyID string) ([]string, error) {
	s, err := r.survey()
	if err != nil {
		return nil, err
	}
	return slices.Clone(s.names[keyID]), nil
}

func (r *Registry) survey() (*survey, error) {
	r.surveying.Lock()
	defer r.surveying.Unlock()
	updates := r.stored.Updates()
	if s := r.surveyed; s != nil && time.Since(s.at) < surveyedFor && s.updates == updates {
		return s, nil
	}
	identities, err := r.Identities()
	if err != nil {
		return nil, err
	}
	s := &survey{revoked: map[string]bool{}, names: map[string][]string{}, updates: updates}
	for _, identity := range identities {
		revoked, err := r.statuses(identity)
		if err != nil {
			return nil, fmt.Errorf("cannot tell which keys are revoked: %w", err)
		}
		for id, is := range revoked {
			s.names[id] = append(s.names[id], identity)
			if is {
				s.revoked[id] = true
			}
		}
	}
	s.at, r.surveyed = time.Now(), s
	return s, nil
}

// statuses returns, by the ID of each of an identity's keys, whether it is revoked.
func (r *Registry) statuses(identity string) (map[string]bool, error) {
	stored, err := r.stored.Read(context.Background(), identity)
	if err != nil {
		return nil, err
	}
	if stored.JSON != nil {
		revoked, err := revokedIn(stored.JSON)
		if err != nil {
			return nil, damaged(stored.JSONName, err)
		}
		return revoked, nil
	}
	// A PEM file alone revokes nothing, so a damaged one stops only its own identity.
	if ring, _ := r.Keyring(identity); ring != nil {
		return map[string]bool{ring.Keys[0].ID: false}, nil
	}
	return nil, nil
}
