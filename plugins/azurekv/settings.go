package azurekv

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azkeys"

	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

var (
	// selectorPattern matches the name of a key and an optional version.
	selectorPattern = regexp.MustCompile(`^([0-9a-zA-Z-]{1,127})(?:/([0-9a-zA-Z]{32}))?/?$`)

	// A vault ignores letter case in names, so capitals are escaped too.
	nameRule = cloud.NameRule{Refused: "._@ABCDEFGHIJKLMNOPQRSTUVWXYZ", Mark: '-', MaxLength: 127}
)

type settings struct {
	// URL is the vault's or the Managed HSM's own address, also behind a private endpoint.
	URL string `json:"url"`
	// Keys maps an identity to `NAME`, a key identifier, or `NAME/VERSION` for that version alone. The default is
	// the identity.
	Keys map[string]string `json:"keys"`
	// HSM makes and allows only `EC-HSM` and `RSA-HSM` keys, which need the Premium tier. It is always on for a
	// Managed HSM.
	HSM bool `json:"hsm"`
	// Verify has the back end check signatures too, so that verifying needs its credentials.
	Verify bool `json:"verify"`
	// CACert is a PEM file of authorities, in place of the system's.
	CACert string `json:"ca_cert"`
}

// A vault is a Key Vault or a Managed HSM, as the settings describe it.
type vault struct {
	url    *url.URL // without a path
	listed map[string]selector
	hsm    bool
	caCert string
}

func newVault(s settings) (*vault, error) {
	address, err := url.Parse(strings.TrimSuffix(s.URL, "/"))
	if err != nil || cloud.CheckURL("url", s.URL) != nil || address.Scheme != "https" || address.Path != "" {
		return nil, cloud.Invalid(`setting "url" must be the https address of a vault, without a path`).
			WithSetting("url").
			WithHint(`write it as "https://NAME.vault.azure.net" or "https://NAME.managedhsm.azure.net"`)
	}
	// The SDK compares the host with the vault's challenge letter by letter.
	address.Host = strings.TrimSuffix(strings.ToLower(address.Host), ":443")
	v := &vault{url: address, caCert: s.CACert}
	v.hsm = s.HSM || strings.Contains(address.Host, ".managedhsm.") // which has no other keys
	v.listed, err = cloud.ParseKeys(s.Keys, v.parseSelector)
	return v, err
}

// holds reports whether the address is in the vault.
func (v *vault) holds(address *url.URL) bool {
	return address.Scheme == "https" && strings.EqualFold(address.Hostname(), v.url.Hostname()) &&
		cmp.Or(address.Port(), "443") == cmp.Or(v.url.Port(), "443")
}

// A selector names a key, and one of its versions unless version is empty.
type selector struct{ name, version string }

// covers reports whether other is a version that s allows.
func (s selector) covers(other selector) bool {
	if other.version == "" || !strings.EqualFold(s.name, other.name) {
		return false
	}
	return s.version == "" || strings.EqualFold(s.version, other.version)
}

// parseID reads the URL by which the vault names a version. It returns an empty
// selector for anything else.
func parseID(id *azkeys.ID) selector {
	if id == nil {
		return selector{}
	}
	_, path, _ := strings.Cut(string(*id), "/keys/")
	match := selectorPattern.FindStringSubmatch(path)
	if match == nil {
		return selector{}
	}
	return selector{match[1], match[2]}
}

func (v *vault) parseSelector(identity, text string) (selector, error) {
	address, err := url.Parse(text)
	if err == nil && address.Host != "" {
		if !v.holds(address) {
			return selector{}, cloud.Invalid("the entry %q under keys is not in the vault %s", identity, v.url).
				WithHint("give each vault an interceptor of its own")
		}
		text = strings.TrimPrefix(address.Path, "/keys/")
	}
	match := selectorPattern.FindStringSubmatch(text)
	if match == nil {
		return selector{}, cloud.Invalid("the entry %q under keys does not name a key of a vault", identity).
			WithHint(`write "NAME", "NAME/VERSION" for one version, or the key's identifier`)
	}
	return selector{match[1], match[2]}, nil
}

func (v *vault) selector(identity string) (selector, error) {
	if s, listed := v.listed[identity]; listed {
		return s, nil
	}
	name, err := nameRule.Name(identity)
	return selector{name: name}, err
}

// id returns the URL of a key or a version.
func (v *vault) id(s selector) string { return v.url.JoinPath("keys", s.name, s.version).String() }
