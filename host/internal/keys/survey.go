package keys

import (
	"context"
	"fmt"
	"time"

	"github.com/sealhost/sealhost/host/registry"
)

// surveyedFor is how long what all keyrings say is reused. It delays only a revocation
// that was copied in under one of a key's several names: the host writes its own into
// every keyring that has the key.
const surveyedFor = time.Second

// A survey is what all keyrings say of their keys, by key ID.
type survey struct {
	revoked map[string]bool
	names   map[string][]string

	at      time.Time
	updates int64 // of the store, before it was read
}

// Revoked reports whether any identity has revoked the key with this ID.
func (r *Registry) Revoked(ctx context.Context, keyID string) (bool, error) {
	s, err := r.survey(ctx)
	return err == nil && s.revoked[keyID], err
}

func (r *Registry) survey(ctx context.Context) (*survey, error) {
	if err := r.surveying.Lock(ctx); err != nil {
		return nil, err
	}
	defer r.surveying.Unlock()
	updates := r.stored.Updates()
	if s := r.surveyed; s != nil && time.Since(s.at) < surveyedFor && s.updates == updates {
		return s, nil
	}
	identities, err := r.Identities(ctx)
	if err != nil {
		return nil, err
	}
	s := &survey{revoked: map[string]bool{}, names: map[string][]string{}, updates: updates}
	for _, identity := range identities {
		revoked, err := r.statuses(ctx, identity)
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
func (r *Registry) statuses(ctx context.Context, identity string) (map[string]bool, error) {
	stored, err := r.stored.Read(ctx, identity)
	if err != nil {
		return nil, err
	}
	if stored.JSON != nil {
		revoked, err := registry.RevokedIn(stored.JSON)
		if err != nil {
			return nil, damaged(stored.JSONName, err)
		}
		return revoked, nil
	}
	// A PEM file alone revokes nothing, so a damaged one stops only its own identity.
	if ring, _ := r.Keyring(ctx, identity); ring != nil {
		return map[string]bool{ring.Keys[0].ID: false}, nil
	}
	return nil, nil
}
