package server

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/server/console"
)

const (
	sessionCookie = "sealhost"
	loginCookie   = "sealhost-login"
	loginLife     = 10 * time.Minute
)

// cookie returns one without a value. Under https its name keeps a sibling host from setting it.
func (c *call) cookie(name string) *http.Cookie {
	settings := c.cfg.Server
	secure := c.r.TLS != nil || strings.HasPrefix(settings.URL, "https:")
	secure = secure || (settings.BehindProxy && settings.URL == "")
	if secure {
		name = "__Host-" + name
	}
	return &http.Cookie{Name: name, Path: "/", Secure: secure, HttpOnly: true, SameSite: http.SameSiteLaxMode}
}

func (c *call) cookieValue(name string) string {
	if sent, err := c.r.Cookie(c.cookie(name).Name); err == nil {
		return sent.Value
	}
	return ""
}

// setCookie deletes one for a life that is negative.
func (c *call) setCookie(name, value string, life time.Duration) {
	cookie := c.cookie(name)
	cookie.Value, cookie.MaxAge = value, int(life.Seconds())
	http.SetCookie(c.w, cookie)
}

// resume finds the caller of a page.
func (c *call) resume() (*access.Caller, *audit.Auth, error) {
	cookie := c.cookieValue(sessionCookie)
	if cookie == "" {
		return nil, nil, access.ErrStranger
	}
	// So that those who have signed in can see that the record is not well.
	state, err := c.host.Chain.State(c.ctx)
	if err != nil {
		state = c.host.Chain.Recent()
	}
	return c.callers.Resume(c.r, state, cookie)
}

// pageAfter returns where to go after signing in, which is always a page of the console.
func pageAfter(next string) string {
	u, err := url.Parse(next)
	if err != nil || len(next) > 2048 || !strings.HasPrefix(u.Path, console.Root) || path.Clean(u.Path) != u.Path ||
		strings.Contains(u.Path, `\`) {
		return console.Root
	}
	return u.RequestURI()
}

func (c *call) showSignIn(problem error) error {
	return show(c, console.Frame{Name: "sign-in", Title: "Sign in", Problem: problem}, struct {
		Next        string
		HasProvider bool
	}{pageAfter(c.query.Get("next")), c.login != nil})
}

func signInByToken(c *call) error {
	form, err := c.form()
	if err != nil {
		return err
	}
	return c.signIn(c.callers.SignInWith(c.r, form.Get("token")))
}

var errNoProvider = invalid("this server has no OIDC provider").WithHint("sign in with a token")

func startLogin(c *call) error {
	if c.login == nil {
		return c.showSignIn(errNoProvider)
	}
	// The provider leads back to the public address, where the cookie must be.
	if link := c.cfg.Server.Link(c.r.URL.Path); !c.query.Has("here") {
		return c.redirect(link + "?here=1&next=" + url.QueryEscape(c.query.Get("next")))
	}
	seed, address, err := c.login.Start(c.ctx)
	if err != nil {
		return c.showSignIn(err)
	}
	c.setCookie(loginCookie, seed+"."+url.QueryEscape(pageAfter(c.query.Get("next"))), loginLife)
	return c.redirect(address)
}

func finishLogin(c *call) error {
	if c.login == nil {
		return c.showSignIn(errNoProvider)
	}
	seed, next, _ := strings.Cut(c.cookieValue(loginCookie), ".")
	c.query, _ = url.ParseQuery("next=" + next)
	c.setCookie(loginCookie, "", -time.Second)
	return c.signIn(c.login.Finish(c.r, seed))
}

// signIn takes the result of either way.
func (c *call) signIn(s access.SignIn, err error) error {
	if errors.Is(err, access.ErrStranger) {
		c.metrics.strangers.Inc()
		return c.showSignIn(&statusError{http.StatusUnauthorized,
			invalid("%v", err).WithHint("ask the server's operator for a [[server.caller]] that matches you")})
	}
	if err == nil && s.Spend(1) == 0 {
		_, err = s.OverRate()
	}
	if err != nil {
		return c.showSignIn(err)
	}
	cookie, e := s.Begin()
	if err = c.recordConfig(c.ctx); err == nil {
		_, err = c.host.Chain.Record(c.ctx, e)
	}
	if err != nil {
		return c.showSignIn(serversFault(err))
	}
	c.setCookie(sessionCookie, cookie, access.SessionLife)
	return c.redirect(pageAfter(c.query.Get("next")))
}

func signOut(c *call) error {
	c.setCookie(sessionCookie, "", -time.Second)
	if _, err := c.host.Chain.Record(c.ctx, access.End(c.ctx, c.cookieValue(sessionCookie))); err != nil {
		return err
	}
	return c.redirect(console.Root + "sign-in")
}
