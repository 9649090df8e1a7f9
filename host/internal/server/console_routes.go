package server

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/server/console"
	"github.com/sealhost/sealhost/interceptor"
)

// pages returns the rows of the console. Each needs what the route for the same thing does.
func (s *Server) pages() []route {
	var (
		public, known = needs(access.Public), needs(access.Known)
		approver      = needs(api.ActionApprove)
		l             = &s.load
	)
	get := func(path string) api.Route { return api.Route{Method: http.MethodGet, Path: console.Root + path} }
	post := func(path string) api.Route { return api.Route{Method: http.MethodPost, Path: console.Root + path} }
	rows := []route{
		{Route: get("static/{name}"), needs: public, handle: getStatic},
		{Route: get("sign-in"), needs: public, handle: func(c *call) error { return c.showSignIn(nil) }},
		{Route: post("sign-in"), needs: public, writes: true, handle: signInByToken},
		{Route: get("oidc"), needs: public, handle: startLogin},
		{Route: get("callback"), needs: public, writes: true, handle: finishLogin},
		{Route: post("sign-out"), needs: known, writes: true, handle: signOut},

		{Route: get("{$}"), needs: known, handle: showHome, pool: l.auditing},
		{Route: get("approvals"), needs: parties, handle: showApprovals, pool: l.reading},
		{Route: get("approvals/{id}"), needs: parties, handle: showApproval, about: toDecide, pool: l.reading},
		{Route: post("approvals/{id}"), needs: approver, writes: true, handle: decideOnPage, about: toDecide},
		{Route: post("approvals/{id}/withdraw"), needs: parties, writes: true, handle: withdrawOnPage, about: toDecide},
		{Route: get("keys"), needs: known, handle: showKeys, pool: l.reading},
		{Route: get("keys/{id}"), needs: known, handle: showKey, pool: l.reading},
		{Route: get("record"), needs: auditors, handle: showRecord, pool: l.auditing},
		{Route: get("record/csv"), needs: auditors, handle: getCSV, pool: l.auditing},
		{Route: get("record/entry"), needs: auditors, handle: showEntry, pool: l.auditing},
		{Route: get("record/proof"), needs: auditors, handle: getProofFile, pool: l.proving},
		{Route: get("passkeys"), needs: passkeyReaders, handle: showPasskeys, pool: l.reading},
		{Route: post("passkeys"), needs: approver, writes: true, handle: addPasskey},
		{Route: post("passkeys/{id}"), needs: passkeyKeepers, writes: true, handle: changePasskeyOnPage},
	}
	for i := range rows {
		rows[i].page = true
	}
	return rows
}

var crossOrigin http.CrossOriginProtection

// guardPage keeps other sites from framing a page, and from changing anything through one.
func (c *call) guardPage() error {
	header := c.w.Header()
	header.Set("Content-Security-Policy", console.Policy)
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if crossOrigin.Check(c.r) != nil {
		return interceptor.Errorf(interceptor.Denied, "another site has sent this, so nothing was done")
	}
	return nil
}

func getStatic(c *call) error {
	data, contentType := console.Static(c.r.PathValue("name"))
	if contentType == "" {
		return interceptor.Errorf(interceptor.NotFound, "there is no such file")
	}
	return c.send([]string{contentType}, data)
}

// may reports whether the caller has one of the actions.
func (c *call) may(actions ...api.Action) bool { return c.caller.Permit(actions...) == nil }

// show sends a page. With a problem, that sets its status.
func show[T any](c *call, frame console.Frame, data T) error {
	if frame.Problem != nil {
		c.status = statusOf(frame.Problem)
	}
	if c.caller != nil {
		frame.Me = cmp.Or(approval.OwnerOf(c.ctx).Person, c.caller.Name)
		for _, tab := range []struct {
			name  string
			needs []api.Action
		}{
			{"Home", needs(access.Known)}, {"Approvals", parties}, {"Keys", needs(access.Known)}, {"Record", auditors},
			{"Passkeys", passkeyReaders},
		} {
			if c.may(tab.needs...) {
				frame.Tabs = append(frame.Tabs, tab.name)
			}
		}
	}
	page, err := console.Render(frame, data)
	if err != nil {
		return err
	}
	return c.send([]string{"text/html; charset=utf-8"}, page)
}

// showFailure sends whoever has no session to sign in, and then back.
func (c *call) showFailure(answer api.Error) {
	if c.status != http.StatusUnauthorized {
		status := c.status
		problem := &statusError{status, interceptor.Errorf(answer.Kind, "%s", answer.Error).WithHint("%s", answer.Hint)}
		_ = show(c, console.Frame{Name: "problem", Title: http.StatusText(status), Problem: problem}, struct{}{})
		return
	}
	next := c.r.URL
	if from, err := url.Parse(c.r.Referer()); c.r.Method == http.MethodPost && err == nil {
		next = from
	}
	_ = c.redirect(console.Root + "sign-in?next=" + url.QueryEscape(next.RequestURI()))
}

func (c *call) redirect(to string) error {
	c.status = http.StatusSeeOther
	c.w.Header().Set("Location", to)
	return c.send(nil, nil)
}

// download sends a file that the browser is to save.
func (c *call) download(name, contentType string, data []byte) error {
	c.w.Header().Set("Content-Disposition", `attachment; filename="`+name+`"`)
	return c.send([]string{contentType}, data)
}

func (c *call) form() (url.Values, error) {
	const maxForm = 64 << 10
	c.r.Body = http.MaxBytesReader(c.w, c.r.Body, maxForm)
	if c.r.ParseForm() != nil {
		return nil, invalid("the form is damaged, or larger than the limit of 64 KiB")
	}
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
	return c.r.PostForm, nil
}

// bytesOf returns what the script has put into a field. Whoever uses that refuses what is damaged.
func bytesOf(form url.Values, name string) []byte {
	data, _ := base64.StdEncoding.DecodeString(form.Get(name))
	return data
}
