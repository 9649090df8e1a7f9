// Package caller carries who asked, and how that is known, from a request to
// its entry.
package caller

import (
	"context"
	"crypto/rand"
	"maps"
	"os"
	"os/user"
	"strconv"
	"sync"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

type key struct{}

type who struct {
	name string
	auth *audit.Auth
}

// With returns a context whose requests come from name.
func With(ctx context.Context, name string) context.Context {
	return WithAuth(ctx, name, nil)
}

// WithAuth is like With, for a caller whom the server has authenticated. Nobody
// may change auth afterwards.
func WithAuth(ctx context.Context, name string, auth *audit.Auth) context.Context {
	return context.WithValue(ctx, key{}, &who{name: text.Clip(name, 256), auth: auth})
}

// AuthOf returns how the context's caller was authenticated, or nil for a local one.
func AuthOf(ctx context.Context) *audit.Auth {
	if w, ok := ctx.Value(key{}).(*who); ok {
		return w.auth
	}
	return nil
}

// Of returns the context's caller, which is the local user by default.
func Of(ctx context.Context) string {
	if w, ok := ctx.Value(key{}).(*who); ok && w.name != "" {
		return w.name
	}
	return local()
}

var local = sync.OnceValue(func() string {
	if u, err := user.Current(); err == nil && u.Username != "" {
		return "local:" + u.Username
	}
	return "local:" + strconv.Itoa(os.Getuid())
})

type approvalKey struct{}

// Under returns a context whose signatures are a part of the change to a key that has this approval.
func Under(ctx context.Context, approvalID string) context.Context {
	return context.WithValue(ctx, approvalKey{}, approvalID)
}

// ApprovalOf returns what [Under] was given, or "".
func ApprovalOf(ctx context.Context) string {
	id, _ := ctx.Value(approvalKey{}).(string)
	return id
}

// Request returns a request from the context's caller, with a fresh ID.
func Request(ctx context.Context, identity string, purpose interceptor.Purpose, subject string) *interceptor.Request {
	return &interceptor.Request{
		Identity: identity, Purpose: purpose, Subject: subject, Caller: Of(ctx), RequestID: rand.Text(),
		Claims: claimsOf(AuthOf(ctx)),
	}
}

// claimsOf shows interceptors what the entry will have, and no more.
func claimsOf(auth *audit.Auth) interceptor.Claims {
	if auth == nil || auth.Method != audit.AuthOIDC {
		return interceptor.Claims{}
	}
	claims := map[string]string{"iss": auth.Issuer, "sub": auth.Subject}
	maps.Copy(claims, auth.Claims)
	return interceptor.NewClaims(claims)
}
