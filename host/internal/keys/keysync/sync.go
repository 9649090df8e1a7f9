package keysync

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Pins are this machine's keys.
type Pins interface {
	Registry() *keys.Registry
	Trusted(ctx context.Context, identity string) (*registry.Keyring, error)
	Permits(identity string, key *registry.Key, purpose interceptor.Purpose) bool
	FollowRevocations(ctx context.Context, identity string, revoked []string, reason string) ([]keys.Followed, error)
	FollowRotations(ctx context.Context, theirs *registry.Keyring, reason string) ([]keys.Followed, error)
	FollowAdditions(ctx context.Context, theirs *registry.Keyring, reason string) ([]keys.Followed, error)
}

// Ask puts a question to a server. Nothing that it returns is taken on trust.
type Ask func(context.Context, *api.KeyQuestion) (*api.KeyAnswer, error)

// A Follower brings its pins up to a server's.
type Follower struct {
	Keys Pins
	// Notaries are the only signers whose word counts.
	Notaries []certificate.TrustedSigner
}

// A Report says what a sync did.
type Report struct {
	// Notary is whose word was taken.
	Notary  string          `json:"notary"`
	Changes []keys.Followed `json:"changes"`
	// Others are the identities that share no key with the server's of that name.
	Others []string `json:"others"`
}

// Sync changes nothing unless a notary vouches for the answer. After that it does
// all that it can, and returns a report even with an error.
func (f *Follower) Sync(ctx context.Context, ask Ask) (*Report, error) {
	if err := f.checkNotaries(ctx); err != nil {
		return nil, err
	}
	q, unread, err := f.question(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := ask(ctx, q)
	if err != nil {
		return nil, err
	}
	said, err := f.open(ctx, q, answer)
	if err != nil {
		return nil, err
	}
	report, failures := &Report{Notary: answer.Notary, Others: slices.Clone(q.Identities)}, unread
	reason := fmt.Sprintf("key sync, on the word of %s with the key %.16s", answer.Notary, answer.KeyID)
	// Revocations come first, so that no trouble with a rotation holds one up.
	for _, identity := range q.Identities {
		changes, err := f.Keys.FollowRevocations(ctx, identity, said.Revoked, reason)
		report.Changes, failures = append(report.Changes, changes...), append(failures, err)
	}
	for _, theirs := range said.Keyrings {
		changes, err := f.Keys.FollowRotations(ctx, theirs, reason)
		if errors.Is(err, keys.ErrUnrelated) {
			continue
		}
		report.Changes, failures = append(report.Changes, changes...), append(failures, err)
		changes, err = f.Keys.FollowAdditions(ctx, theirs, reason)
		report.Changes, failures = append(report.Changes, changes...), append(failures, err)
		report.Others = slices.DeleteFunc(report.Others, func(identity string) bool {
			return identity == theirs.Identity
		})
	}
	return report, errors.Join(failures...)
}

// checkNotaries finds a mistake in the call before the server is asked.
func (f *Follower) checkNotaries(ctx context.Context) error {
	if len(f.Notaries) == 0 {
		return interceptor.Errorf(interceptor.Invalid,
			"no notary is named, so nothing could vouch for the server's answer").
			WithHint("pin the server's [audit] identity here, and give it as --notary or as identity under [audit]")
	}
	for _, notary := range f.Notaries {
		if _, err := f.Keys.Trusted(ctx, notary.Identity); keys.IsRejection(err) {
			return interceptor.Errorf(interceptor.Invalid, "the notary %q is not pinned here", notary.Identity).
				WithHint("sealhost key pin %s, or key import %[1]s --public-key FILE with its key from the server",
					notary.Identity)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// question leaves out a keyring that cannot be read, so that it does not keep
// the others behind. It returns the errors of those as unread.
func (f *Follower) question(ctx context.Context) (q *api.KeyQuestion, unread []error, err error) {
	identities, err := f.Keys.Registry().Identities(ctx)
	if err != nil {
		return nil, nil, err
	}
	q = &api.KeyQuestion{Nonce: rand.Text()}
	for _, identity := range identities {
		ring, err := f.Keys.Registry().Keyring(ctx, identity)
		if err != nil {
			unread = append(unread, err)
			continue
		}
		q.Identities = append(q.Identities, identity)
		for _, key := range ring.Keys {
			if !key.Opaque() {
				q.KeyIDs = append(q.KeyIDs, key.ID)
			}
		}
	}
	q.Identities, q.KeyIDs = sortedSet(q.Identities), sortedSet(q.KeyIDs)
	return q, unread, checkQuestion(q)
}

// open returns the statement, if a notary has signed it as the answer to q.
func (f *Follower) open(ctx context.Context, q *api.KeyQuestion, answer *api.KeyAnswer) (*statement, error) {
	key, err := f.notaryKey(ctx, answer)
	if err != nil {
		return nil, err
	}
	signature, err := hex.DecodeString(answer.Signature)
	if err != nil ||
		!key.Algorithm.Verify(key.Public(), interceptor.Payload{Message: signedText(answer.Statement)}, signature) {
		return nil, refuse("its signature is not valid")
	}
	said := new(statement)
	if err := json.Unmarshal([]byte(answer.Statement), said); err != nil {
		return nil, refuse("it is no statement: %v", err)
	}
	if !sameQuestion(&said.Question, q) {
		return nil, refuse("it answers an earlier question, or another").
			WithHint("something between here and the server replays or changes requests")
	}
	for _, ring := range said.Keyrings {
		if ring == nil || !slices.Contains(q.Identities, ring.Identity) || slices.Contains(ring.Keys, nil) {
			return nil, refuse("it has a keyring that was not asked for, or is not whole")
		}
	}
	return said, nil
}

// notaryKey takes only an active key. A statement is made now, and whoever still
// holds a retired key must not be able to bring in keys of their own.
func (f *Follower) notaryKey(ctx context.Context, answer *api.KeyAnswer) (*registry.Key, error) {
	named := func(n certificate.TrustedSigner) bool { return n.Identity == answer.Notary }
	if !slices.ContainsFunc(f.Notaries, named) {
		return nil, refuse("it is signed by %.140q, and the notary is %q", answer.Notary, f.Notaries[0].Identity).
			WithHint("check the URL; --notary names the identity under [audit] on the server")
	}
	ring, err := f.Keys.Trusted(ctx, answer.Notary)
	if err != nil {
		return nil, err
	}
	key := ring.Find(answer.KeyID)
	switch {
	case key == nil:
		return nil, refuse("it is signed by a key of %q that is not pinned here", answer.Notary).
			WithHint("if the notary was rotated, have its operator send you the output of key show, and run: "+
				"sealhost key rotate %s --public-key FILE", answer.Notary)
	case key.Status != registry.Active:
		return nil, refuse("it is signed by the key %.16s of %q, which is %s here", key.ID, answer.Notary, key.Status)
	case !f.Keys.Permits(answer.Notary, key, interceptor.Checkpoint):
		return nil, refuse("the key of %q is not trusted to sign a checkpoint", answer.Notary)
	case !slices.ContainsFunc(f.Notaries,
		func(n certificate.TrustedSigner) bool { return named(n) && (n.KeyID == "" || n.KeyID == key.ID) }):
		return nil, refuse("it is signed by the key %.16s of %q, which is not the notary's", key.ID, answer.Notary)
	}
	return key, nil
}

func refuse(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Denied, "the server's answer is refused, and no pin has changed: "+format,
		args...)
}
