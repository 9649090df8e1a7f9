package server

import (
	"cmp"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/internal/server/console"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// knows reports whether an identity is the caller's own, or the caller can read all about it in the record.
func (c *call) knows(identity string) bool { return c.caller.Has(identity) || c.may(api.ActionAudit) }

func showKeys(c *call) error {
	list, err := c.host.Keys.List(c.ctx, c.knows)
	if err != nil {
		return notTheCallersFault(err)
	}
	var newest []api.Key
	for i, key := range list {
		if i+1 == len(list) || list[i+1].Identity != key.Identity {
			newest = append(newest, key)
		}
	}
	return show(c, console.Frame{Name: "keys", Section: "Keys", Title: "Keys"}, newest)
}

var errNoIdentity = interceptor.Errorf(interceptor.NotFound, "there is no such identity")

func showKey(c *call) error {
	ring, err := c.keyring()
	if err != nil && !c.knows(c.r.PathValue("id")) {
		return errNoIdentity
	} else if err != nil {
		return err
	}
	type form struct{ Name, Text string }
	var page struct {
		Newest  api.Key
		History []api.Key
		Rules   []string
		Forms   []form
	}
	page.History, err = c.host.Keys.List(c.ctx, func(identity string) bool { return identity == ring.Identity })
	if err != nil || len(page.History) == 0 {
		return cmp.Or[error](err, errNoIdentity)
	}
	slices.Reverse(page.History)
	if page.Newest = page.History[0]; !c.knows(ring.Identity) { // the rest is public
		page.Newest.Backend, page.Rules = "", []string{"Shown only to its own callers, and to auditors"}
	} else if page.Rules, err = c.host.Desk.RulesOf(c.ctx, ring.Identity); err != nil {
		return err
	}
	forms := []form{{"PEM", "pem"}, {"OpenSSH", "ssh"}, {"JWK", "jwk"}, {"X.509", "x509"}, {"OpenPGP", "pgp"}}
	for _, f := range forms {
		text, err := format.PublicKey(ring.Identity, page.Newest.Key, f.Text)
		if err == nil && page.Newest.Status == registry.Active {
			page.Forms = append(page.Forms, form{f.Name, string(text)})
		}
	}
	return show(c, console.Frame{Name: "key", Section: "Keys", Title: ring.Identity}, page)
}
