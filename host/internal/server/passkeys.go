package server

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/server/console"
)

func (c *call) ownPasskeys() ([]audit.Passkey, error) {
	all, err := c.host.Passkeys(c.ctx)
	return ownedBy(approval.OwnerOf(c.ctx), all), err
}

func ownedBy(owner audit.Owner, all []audit.Passkey) []audit.Passkey {
	return slices.DeleteFunc(slices.Clone(all), func(p audit.Passkey) bool { return p.Owner != owner })
}

func (c *call) changePasskey(action string) (*audit.Passkey, error) {
	p, err := c.host.Desk.ChangePasskey(c.ctx, c.r.PathValue("id"), action, c.may(api.ActionAdmin))
	return p, c.deskError(err)
}

func listPasskeys(c *call) error {
	all, err := c.host.Passkeys(c.ctx)
	if err != nil {
		return err
	}
	return reply(c, audit.PasskeyFile{Version: 1, Passkeys: all})
}

func changePasskey(c *call) error {
	change, err := decode[api.PasskeyChange](c)
	if err != nil {
		return err
	}
	p, err := c.changePasskey(change.Action)
	if err != nil {
		return err
	}
	return reply(c, p)
}

const passkeysPage = console.Root + "passkeys"

// credentialsOf returns their IDs for the script.
func credentialsOf(passkeys []audit.Passkey) string {
	var ids []string
	for _, p := range passkeys {
		ids = append(ids, base64.StdEncoding.EncodeToString(p.Credential))
	}
	return strings.Join(ids, " ")
}

func showPasskeys(c *call) error { return c.showPasskeys("", nil) }

func (c *call) showPasskeys(name string, problem error) error {
	all, err := c.host.Passkeys(c.ctx)
	if err != nil {
		return err
	}
	me := approval.OwnerOf(c.ctx)
	return show(c, console.Frame{Name: "passkeys", Section: "Passkeys", Title: "Passkeys", Problem: problem}, struct {
		Passkeys            []audit.Passkey
		Owner               audit.Owner
		IsAdmin, IsApprover bool
		Name, Credentials   string
	}{all, me, c.may(api.ActionAdmin), c.may(api.ActionApprove), name, credentialsOf(ownedBy(me, all))})
}

func addPasskey(c *call) error {
	form, err := c.form()
	if err != nil {
		return err
	}
	// The browser has made it for the page's own host, which a proxy may not have passed on.
	page, err := url.Parse(c.r.Header.Get("Origin"))
	if err != nil || page.Hostname() == "" || len(page.Host) > 260 {
		return invalid("the browser did not say which site this is")
	}
	err = c.host.Desk.AddPasskey(c.ctx, form.Get("name"), page.Hostname(),
		bytesOf(form, "credential"), bytesOf(form, "public_key"))
	if err != nil {
		return c.showPasskeys(form.Get("name"), err)
	}
	return c.redirect(passkeysPage)
}

func changePasskeyOnPage(c *call) error {
	form, err := c.form()
	if err != nil {
		return err
	}
	if _, err := c.changePasskey(form.Get("action")); err != nil {
		return c.showPasskeys("", err)
	}
	return c.redirect(passkeysPage)
}
