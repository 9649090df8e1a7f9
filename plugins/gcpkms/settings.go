package gcpkms

import (
	"cmp"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"cloud.google.com/go/kms/apiv1/kmspb"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

const (
	ringSyntax  = `projects/[a-z0-9][a-z0-9.:-]*/locations/[a-z0-9-]+/keyRings/[\w-]{1,63}`
	ringExample = "projects/PROJECT/locations/LOCATION/keyRings/RING"

	keysPath     = "/cryptoKeys/"
	versionsPath = "/cryptoKeyVersions/"
)

var (
	ringPattern = regexp.MustCompile(`^` + ringSyntax + `$`)
	// selectorPattern matches an optional key ring, a key, and an optional version.
	selectorPattern = regexp.MustCompile(
		`^(?:(` + ringSyntax + `)` + keysPath + `)?([\w-]{1,63})(?:` + versionsPath + `([1-9]\d{0,8}))?$`)

	nameRule = cloud.NameRule{Refused: ".@", Mark: '_', MaxLength: 63}
)

type settings struct {
	// KeyRing is the resource name of a key ring that exists. It is optional if `keys` has whole names.
	KeyRing string `json:"key_ring"`
	// Keys maps an identity to a key's ID or resource name, with `/cryptoKeyVersions/3` for that version alone. The
	// default is the identity.
	Keys map[string]string `json:"keys"`
	// HSM makes and allows only keys in Cloud HSM.
	HSM bool `json:"hsm"`
	// Endpoint is the `https` URL of a regional or private endpoint.
	Endpoint string `json:"endpoint"`
}

func (s *settings) check() error {
	if s.KeyRing == "" && len(s.Keys) == 0 {
		return cloud.Invalid(`setting "key_ring" is missing`).WithSetting("key_ring").
			WithHint("write it as %q", ringExample)
	}
	if s.KeyRing != "" && !ringPattern.MatchString(s.KeyRing) {
		return cloud.Invalid(`setting "key_ring" is not the name of a key ring`).WithSetting("key_ring").
			WithHint("write it as %q", ringExample)
	}
	if s.Endpoint == "" {
		return nil
	}
	return cloud.InSetting("endpoint", checkEndpoint(s.Endpoint))
}

// checkEndpoint refuses an address to which the access token would travel in the clear.
func checkEndpoint(endpoint string) error {
	if err := cloud.CheckURL("endpoint", endpoint); err != nil {
		return err
	}
	u, _ := url.Parse(endpoint) // CheckURL has parsed it
	address, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && u.Hostname() != "localhost" && !address.IsLoopback() {
		return cloud.Invalid("endpoint must be https, unless it is on this machine").
			WithHint(`write it as "https://host"`)
	}
	return nil
}

func (s *settings) checkProtection(name string, level kmspb.ProtectionLevel) error {
	if s.HSM && !inHSM(level) {
		return cloud.Invalid("%s has the protection level %s, and the settings demand an HSM", name, level).
			WithHint("a key's level cannot change, so name another key under keys, or remove hsm = true")
	}
	return nil
}

func inHSM(level kmspb.ProtectionLevel) bool {
	return level == kmspb.ProtectionLevel_HSM || level == kmspb.ProtectionLevel_HSM_SINGLE_TENANT
}

// A selector names a key, and one of its versions unless version is empty.
type selector struct{ ring, id, version string }

func (s selector) keyName() string { return s.ring + keysPath + s.id }

func (s selector) versionName(number string) string { return s.keyName() + versionsPath + number }

func (s *settings) parseSelector(identity, entry string) (selector, error) {
	// A full resource name starts with the service.
	match := selectorPattern.FindStringSubmatch(strings.TrimPrefix(entry, "//cloudkms.googleapis.com/"))
	if match == nil {
		return selector{}, cloud.Invalid("the entry %q under keys does not name a Cloud KMS key", identity).
			WithHint(`write "KEY" or "%s/cryptoKeys/KEY", and add "/cryptoKeyVersions/3" for one version`, ringExample)
	}
	parsed := selector{ring: cmp.Or(match[1], s.KeyRing), id: match[2], version: match[3]}
	if parsed.ring == "" {
		return selector{}, cloud.Invalid("the entry %q under keys names no key ring", identity).
			WithHint("set key_ring, or write the key's whole resource name")
	}
	return parsed, nil
}

func (p *Interceptor) selector(identity string) (selector, error) {
	if s, listed := p.listed[identity]; listed {
		return s, nil
	}
	id, err := nameRule.Name(identity)
	if err != nil {
		return selector{}, err
	}
	if p.settings.KeyRing == "" {
		return selector{}, interceptor.Errorf(interceptor.NotFound, "the settings name no Cloud KMS key for %q",
			identity).
			WithHint("list it under keys, or set key_ring")
	}
	return selector{ring: p.settings.KeyRing, id: id}, nil
}
