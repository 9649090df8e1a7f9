package access

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor"
)

const issuerTimeout = 5 * time.Second

// An issuer is an OIDC provider, and the callers that its tokens can prove.
type issuer struct {
	*provider
	callers []oidcCaller
}

type oidcCaller struct {
	*Caller
	OIDC *config.OIDC
}

// A tokenRefusal says why an OIDC token proves no caller. That is for the log:
// the sender gets the same answer as any stranger.
type tokenRefusal struct{ issuer, cause string }

func (*tokenRefusal) Error() string { return ErrStranger.Error() }
func (*tokenRefusal) Unwrap() error { return ErrStranger }

// forLog makes text from a token or an issuer short and safe to log.
func forLog(s string) string { return interceptor.Excerpt(s, 512) }

// identify returns the first caller whose audience and claims the token has. If it is from a
// sign-in, signIn judges its audience instead.
func (i *issuer) identify(
	ctx context.Context, raw string, signIn func(*oidc.IDToken) bool,
) (*Caller, *audit.Auth, error) {
	ctx, cancel := context.WithTimeout(ctx, issuerTimeout)
	defer cancel()
	token, err := i.verify(ctx, raw)
	if err != nil {
		return nil, nil, err
	}
	var claims claimSet
	if json.Unmarshal(payload(raw), &claims) != nil {
		return nil, nil, &tokenRefusal{issuer: i.url, cause: "its claims are not strict JSON"}
	}
	cause := fmt.Sprintf("no caller has the audience %q", token.Audience)
	for _, c := range i.callers {
		isForUs := c.OIDC.Audience != "" && slices.Contains(token.Audience, c.OIDC.Audience)
		if signIn != nil {
			isForUs = signIn(token)
		}
		if !isForUs {
			continue
		}
		if kept, ok := claims.match(c.OIDC); ok {
			auth := oidcAuth(i.url, token.Subject, kept)
			auth.Run = forRecord(claims.run(), maxAuthText)
			return c.Caller, auth, nil
		}
		cause = fmt.Sprintf("the claims of the subject %q match no caller", token.Subject)
	}
	return nil, nil, &tokenRefusal{issuer: i.url, cause: cause}
}

// payload returns the JSON in a JWT, whose signature it does not check.
func payload(token string) []byte {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil
	}
	data, _ := base64.RawURLEncoding.DecodeString(parts[1])
	return data
}

// claimedIssuer only chooses which configured issuer checks the token.
func claimedIssuer(token string) string {
	var claims struct {
		Issuer string `json:"iss"`
	}
	_ = json.Unmarshal(payload(token), &claims)
	return claims.Issuer
}
