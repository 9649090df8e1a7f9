package config

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const full = `[[interceptor]]
name = "hsm"
plugin = "pkcs11"
identities = ["hsm-*"]
env = ["HSM_PIN"]
timeout = "3s"
[interceptor.config]
token = "ci"
[interceptor.config.keys]
hsm-release = "pkcs11:id=%01"

[[interceptor]]
name = "central"
plugin = "remote"
config = { url = "https://sign.example.com" }

[gate]
min_score = 1

[audit.mirror]
plugin = "s3"
required = true
config = { retain_days = 2555 }

[[server.caller]]
name = "ci"
oidc = { issuer = "https://ci.example.com", audience = "sealhost", claims = { repository = "acme/*" } }
actions = ["sign"]
`

func TestAMirrorIsRequiredUnlessTheFileSaysOtherwise(t *testing.T) {
	for text, want := range map[string]bool{
		"[audit.mirror]\nplugin = 's3'":                          true,
		"audit = { mirror = { plugin = 's3' } }":                 true,
		"[audit.mirror]\nplugin = 's3'\nconfig.required = false": true,
		"[audit.mirror]\nplugin = 's3'\nrequired = false":        false,
		"[Audit.Mirror]\nplugin = 's3'\nRequired = false":        false,
	} {
		if got := testkit.Must(Parse("c.toml", []byte(text))).Audit.Mirror.Required; got != want {
			t.Errorf("%q: required is %v", text, got)
		}
	}
}

func TestParse(t *testing.T) {
	c := testkit.Must(Parse("c.toml", []byte(full)))
	if hsm := c.Interceptors[0]; hsm.Plugin != "pkcs11" || hsm.Timeout.Duration != 3*time.Second || hsm.Config["token"] != "ci" ||
		!c.Audit.Mirror.Required || *c.Gate.MinScore != 1 || c.Server.Callers[0].OIDC.Audience != "sealhost" {
		t.Errorf("%+v", c)
	}
	for key, want := range map[string]string{
		"interceptor.0.config.keys.hsm-release": "c.toml:10", "interceptor.1.config.url": "c.toml:15", "server.caller.0.rate": "c.toml:25",
	} {
		if got := c.Locate(key); got != want {
			t.Errorf("%s is at %s, want %s", key, got, want)
		}
	}
	saved := testkit.Must(Parse("c.toml", []byte("\ufeff"+strings.ReplaceAll(full, "\n", "\r\n"))))
	if saved.SHA256() == c.SHA256() {
		t.Error("the digest is not that of the file's very bytes")
	}
	saved.sum = c.sum
	if !reflect.DeepEqual(c, saved) {
		t.Error("a BOM and CRLF change the result")
	}
}

func TestMistakes(t *testing.T) {
	const head = "[[interceptor]]\nname = \"a\"\n"
	const caller = "[[server.caller]]\nname = \"a\"\n"
	for text, want := range map[string]string{
		"[gate]\n\nquorom = 2":                                  `c.toml:3: unknown setting "gate.quorom"`,
		head + "pin = \"hunter2\"":                              `c.toml:3: unknown setting "interceptor.pin"`,
		head + "env = [\"PIN=hunter2]":                          "c.toml:3:",
		head:                                                    "c.toml:1: it needs either plugin or command",
		head + "command = [\"./signer\"]":                       "c.toml:3: command must start with an absolute path",
		head + "plugin = \"../x\"":                              "c.toml:3: plugin is the name",
		head + "plugin = \"pem\"\ntimeout = 10":                 "duration with a unit",
		head + "plugin = \"pem\"\nidentities = []":              "c.toml:4: identities is empty",
		head + "plugin = \"pem\"\nidentities = [\"a, b\"]":      "is not a pattern",
		head + "plugin = \"pem\"\nopaque = \"mine\"":            "needs explicit identities",
		head + "plugin = \"pem\"\nopaque = \"ed25519\"":         "none of sealhost's own",
		head + "plugin = \"pem\"\n" + head + "plugin = \"pem\"": `c.toml:5: the name "a" is used twice`,
		"[gate]\nsigners = [\"a=12\"]":                          "c.toml:2:",
		head + "[[Interceptor]]\nname = \"b\"":                  `"interceptor" is also spelt "Interceptor"`,
		"[gate]\nquorum = 2\nQuorum = 1":                        `c.toml:3: "quorum" is also spelt "Quorum"`,
		"[gate]\nsigners = []":                                  "c.toml:2: signers is empty",
		"gate = { hash = \"\" }":                                "c.toml:1: hash is empty",
		head + "plugin = \"pem\"\nsha256 = \"\"":                "c.toml:4: sha256 is empty",
		"[gate]\nhash = \"main\"":                               "c.toml:2: hash must be a commit",
		"[gate]\nsigners = \"a\"":                               "c.toml:2: this setting cannot be a TOML string",
		"[gate]\nmin_score = nan":                               "from 0 to 1",
		"[audit]\nidentity = \"k\"\n[psi]\nidentity = \"k\"":    "separate identities",
		caller:                                "exactly one of",
		caller + "token_sha256 = \"hunter2\"": "64 hex digits",
		caller + "oidc = { issuer = \"https://a\", audience = \"b\" }":    "needs claims",
		caller + "oidc = { issuer = \"http://a\", audience = \"b\" }":     "https",
		caller + "client_name = \"x\"":                                    "needs client_ca",
		head + "plugin = \"awskms\"\nidentities = [\"k*\"]\n" + hybridPSI: "4,096 bytes",
	} {
		_, err := Parse("c.toml", []byte(text))
		if interceptor.KindOf(err) != interceptor.Invalid || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot %v, want %q", text, err, want)
		}
	}
}

const hybridPSI = "[psi]\nidentity = \"k\"\npq_identity = \"pq\""

func FuzzParse(f *testing.F) {
	f.Add([]byte(full))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Parse("c.toml", data); err != nil && interceptor.KindOf(err) != interceptor.Invalid {
			t.Fatal(err)
		}
	})
}
