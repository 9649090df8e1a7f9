package gpg

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// FindKey returns the one active key that a name fits. The empty name fits each that has a certificate.
func FindKey(list []api.Key, name string) (api.Key, error) {
	name = strings.TrimSpace(name)
	var active []api.Key
	var names []string
	var past error
	for _, key := range list {
		switch {
		case key.Identity != name && (key.PGP == nil || (name != "" && !fits(key.PGP, name))):
		case key.Status == registry.Active:
			active, names = append(active, key), append(names, describe(key))
		default:
			past = interceptor.Errorf(interceptor.Denied, "%.300q is a %s key of %q", name, key.Status, key.Identity).
				WithHint("a new key needs a certificate of its own; see: sealhost key show %s", key.Identity)
		}
	}
	switch {
	case len(active) == 1:
		return active[0], nil
	case len(active) > 1 && name == "":
		return api.Key{}, invalid("no key is named, and there is more than one: %s", strings.Join(names, ", ")).
			WithHint("name one with --local-user or SEALHOST_IDENTITY")
	case len(active) > 1:
		return api.Key{}, invalid("%.300q fits more than one key: %s", name, strings.Join(names, ", ")).
			WithHint("name one by its fingerprint")
	case past != nil:
		return api.Key{}, past
	}
	return api.Key{}, interceptor.Errorf(interceptor.NotFound, "no key with an OpenPGP certificate fits %.300q", name).
		WithHint("sealhost key list shows the identities; is SEALHOST_SERVER or PROJECT_ROOT missing?")
}

func describe(key api.Key) string {
	if key.PGP == nil {
		return key.Identity
	}
	return fmt.Sprintf("%s (%v)", key.Identity, key.PGP.Fingerprint)
}

// fits takes whole names only. gpg also takes any part of one, which could choose a key by chance.
func fits(c *registry.PGP, name string) bool {
	digits := strings.TrimPrefix(strings.ToUpper(strings.ReplaceAll(strings.TrimSuffix(name, "!"), " ", "")), "0X")
	if slices.Contains([]int{8, 16, 40}, len(digits)) && strings.HasSuffix(c.Fingerprint.String(), digits) {
		return true
	}
	// git names its user, whose name need not be the key's.
	name = strings.TrimPrefix(name, "=")
	_, wanted := split(name)
	return slices.ContainsFunc(c.UserIDs(), func(id string) bool {
		person, address := split(id)
		return strings.EqualFold(name, id) || (person != "" && strings.EqualFold(name, person)) ||
			(address != "" && strings.EqualFold(wanted, address))
	})
}

// split parts "Name <mail>". An address may also stand alone.
func split(id string) (person, address string) {
	person, address, bracketed := strings.Cut(id, "<")
	if !bracketed && strings.Contains(id, "@") {
		return "", id
	}
	return strings.TrimSpace(person), strings.TrimSuffix(address, ">")
}
