package keys

import (
	"context"
	"fmt"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/registry"
)

// surveyedFor is how long what all keyrings say is reused. It delays only a revocation
// that was copied in under one of a key's several names: the host writes its own into
// every keyring that has the key.
const surveyedFor = time.Second

const (
	surveyMagic = "sealhost keys 1\n"
	// cachedFrom is the number of keys from which a survey is worth a cache.
	cachedFrom = 16
)

// A survey is what all keyrings say of their keys, by key ID.
type survey struct {
	// Stamp is the store's, before it was read.
	Stamp   string              `json:"stamp"`
	Revoked map[string]bool     `json:"revoked"`
	Names   map[string][]string `json:"names"`
}

// Revoked reports whether any identity has revoked the key with this ID.
func (r *Registry) Revoked(ctx context.Context, keyID string) (bool, error) {
	s, err := r.survey(ctx, nil)
	return err == nil && s.Revoked[keyID], err
}

// survey reads the keyrings only if one has changed since this process did, or the one
// that left its survey in the cache, which may be nil.
func (r *Registry) survey(ctx context.Context, cache store.Cache) (*survey, error) {
	if err := r.surveying.Lock(ctx); err != nil {
		return nil, err
	}
	defer r.surveying.Unlock()
	s, updates := r.surveyed, r.stored.Updates()
	if s != nil && time.Since(r.surveyedAt) < surveyedFor && r.updates == updates {
		return s, nil
	}
	stamp, err := r.stored.Stamp(ctx)
	if err != nil {
		return nil, err
	}
	if s == nil && cache != nil {
		s = store.Unpack[survey](surveyMagic, cache.Load(ctx, store.KeySurvey))
	}
	if s == nil || s.Stamp != stamp {
		if s, err = r.readAll(ctx, stamp); err != nil {
			return nil, err
		}
		if cache != nil && len(s.Names) >= cachedFrom {
			_ = cache.Save(ctx, store.KeySurvey, store.Pack(surveyMagic, s)) // or the next process reads them too
		}
	}
	r.surveyed, r.surveyedAt, r.updates = s, time.Now(), updates
	return s, nil
}

func (r *Registry) readAll(ctx context.Context, stamp string) (*survey, error) {
	identities, err := r.Identities(ctx)
	if err != nil {
		return nil, err
	}
	s := &survey{Stamp: stamp, Revoked: map[string]bool{}, Names: map[string][]string{}}
	for _, identity := range identities {
		revoked, err := r.statuses(ctx, identity)
		if err != nil {
			return nil, fmt.Errorf("cannot tell which keys are revoked: %w", err)
		}
		for id, is := range revoked {
			s.Names[id] = append(s.Names[id], identity)
			if is {
				s.Revoked[id] = true
			}
		}
	}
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
