package gpg

import (
	"crypto"
	"os"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/registry"
)

func TestTheCommandLinesOfTools(t *testing.T) {
	for line, want := range map[string]Call{
		"--no-verbose --no-armor --no-secmem-warning --digest-algo=sha256 -u k -sbo a.sig -- -": {User: "k", Input: "-", Output: "a.sig", Hash: crypto.SHA256},
		"--status-fd=2 -bsau k": {User: "k", Input: "-", Output: "-", Form: pgp.Armoured, Status: os.Stderr},
		"--local-user k --clearsign --list-options no-show-policy-urls --armor --textmode a": {User: "k", Input: "a", Output: "a.asc", Form: pgp.Clear},
		"--homedir h --batch --pinentry-mode loopback --passphrase-fd 0 --local-user k --armor --detach-sign --no-tty --lock-never --output b a": {
			User: "k", Input: "a", Output: "b", Form: pgp.Armoured,
		},
		"--default-key k -qb a": {User: "k", Input: "a", Output: "a.sig"},
	} {
		if got, err := Parse(strings.Fields(line)); err != nil || *got != want {
			t.Errorf("%s: %+v, %v", line, got, err)
		}
	}
	for line, cause := range map[string]string{
		"-b --sig-notation=secret": "--sig-notation", "-e": "'e'", "--sign a": "either", "-bt a": "--textmode", "-b -u a -u b": "one key",
		"-b a b": "one file", "-b --digest-algo sha1": "SHA256", "-b --passphrase-fd 0": "passphrase", "-b --status-fd 999": "not open",
	} {
		if _, err := Parse(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestFindKey(t *testing.T) {
	key := func(identity string, status registry.Status, last byte, ids ...string) api.Key {
		k := &registry.Key{Status: status}
		k.PGP = &registry.PGP{Fingerprint: registry.Fingerprint{19: last}}
		for _, id := range ids {
			k.PGP.Users = append(k.PGP.Users, registry.PGPUser{ID: id})
		}
		return api.Key{Identity: identity, Key: k}
	}
	list := []api.Key{
		key("rpm", registry.Retired, 0xa0, "Acme RPM <rpm@acme.example>"),
		key("rpm", registry.Active, 0xab, "Acme RPM <rpm@acme.example>", "Acme <all@acme.example>"),
		key("deb", registry.Active, 0xcd, "deb@acme.example", "Acme <all@acme.example>"),
		{Identity: "plain", Key: &registry.Key{Status: registry.Active}},
	}
	for name, want := range map[string]string{
		"rpm": "rpm", "plain": "plain", "acme rpm": "rpm", "RPM@acme.example": "rpm", "<deb@acme.example>": "deb", "CI <deb@acme.example>": "deb",
		"=Acme RPM <rpm@acme.example>": "rpm", "0x00000000000000ab!": "rpm", "000000CD": "deb", strings.Repeat("0000 ", 9) + "00AB": "rpm",
		"all@acme.example": "more than one key: rpm (", "": "more than one", "000000a0": "retired", "Acme R": "no key", "00AB": "no key", "=": "no key",
	} {
		got, err := FindKey(list, name)
		if got.Identity != want && (err == nil || !strings.Contains(err.Error(), want) || len(want) < 6) {
			t.Errorf("%q: %s, %v", name, got.Identity, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("--no-armor -u k -sbo a.sig -- -")
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "status-fd") { // which would take a descriptor of this process
			return
		}
		if c, err := Parse(strings.Fields(line)); err == nil && !c.About && (c.Input == "" || c.Output == "") {
			t.Errorf("%+v", c)
		}
	})
}
