package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
)

// SessionLife is how long a sign-in lasts.
const SessionLife = time.Hour

func hashOf(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, ""))))
}

// A SignIn is a caller who has proved itself to the console.
type SignIn struct {
	*Caller
	auth  *audit.Auth
	proof string
}

// Begin returns the secret for a session's cookie, and the entry that makes it count.
func (s SignIn) Begin() (cookie string, e *audit.Entry) {
	cookie = rand.Text()
	e = &audit.Entry{
		Event: audit.EventSession, Outcome: audit.OK, Action: audit.ActionSignIn, Caller: s.Name, Auth: s.auth,
	}
	e.Session, e.Binding = hashOf(cookie), hashOf(cookie, s.proof)
	e.Expires = time.Now().Add(SessionLife).UTC().Truncate(time.Second)
	return cookie, e
}

// End returns the entry that ends the session of a cookie.
func End(ctx context.Context, cookie string) *audit.Entry {
	e := &audit.Entry{
		Event: audit.EventSession, Outcome: audit.OK, Action: audit.ActionSignOut,
		Caller: caller.Of(ctx), Auth: caller.AuthOf(ctx),
	}
	e.Session = hashOf(cookie)
	return e
}

// SignInWith takes a caller's stored token.
func (all *Callers) SignInWith(r *http.Request, token string) (s SignIn, err error) {
	sum := sha256.Sum256([]byte(strings.TrimSpace(token)))
	if s.Caller, s.proof = all.byToken[sum], string(sum[:]); s.Caller == nil {
		err = ErrStranger
	}
	s.Caller, s.auth, err = all.admit(r, s.Caller, &audit.Auth{Method: audit.AuthToken}, err)
	return s, err
}

// Resume is Identify by a session's cookie. The session ends with what proved its caller.
func (all *Callers) Resume(r *http.Request, state *audit.State, cookie string) (*Caller, *audit.Auth, error) {
	e := state.Session(hashOf(cookie))
	if e == nil || e.Auth == nil || !all.Now().Before(e.Expires) {
		return nil, nil, ErrStranger
	}
	c := all.byName[e.Caller]
	isBound := func(proof string) bool { return hashOf(cookie, proof) == e.Binding }
	if c == nil || !slices.ContainsFunc(c.proofs, isBound) {
		return nil, nil, ErrStranger
	}
	return all.admit(r, c, new(*e.Auth), nil)
}
