package config

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"

	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

var (
	nameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	hexForm  = regexp.MustCompile(`^[0-9A-Fa-f]*$`)
)

func plainName(s string) bool { return len(s) <= 64 && nameForm.MatchString(s) }
func sha256Hex(s string) bool { return len(s) == 64 && hexForm.MatchString(s) }

// Validate returns the first mistake in c, with its line if it has one.
func (c *Config) Validate() error {
	v := &validator{c: c}
	names := map[string]bool{}
	for i, ic := range c.Interceptors {
		at := fmt.Sprintf("interceptor.%d", i)
		v.name(at, ic.Name, names)
		v.program(at, ic.Program)
		v.need(ic.Name != "pem" || ic.Plugin == "pem", at+".name", `the name "pem" belongs to that plugin`)
		v.need(ic.Plugin != "pem" || c.Registry.AllowPEM == nil || *c.Registry.AllowPEM, at+".plugin",
			"allow_pem = false under [registry] forbids this plugin")
		v.need(ic.Identities == nil || len(ic.Identities) > 0, at+".identities",
			"identities is empty; leave it out to be asked about all")
		v.patterns(at+".identities", ic.Identities)
		if ic.Opaque != "" {
			_, unknown := interceptor.ParseAlgorithm(ic.Opaque)
			v.need(unknown != nil && plainName(ic.Opaque) && !strings.EqualFold(ic.Opaque, "ED25519-SHAKE256"),
				at+".opaque", "opaque must be a plain name, and none of sealhost's own algorithms")
			v.need(len(ic.Identities) > 0, at+".opaque", "an opaque interceptor needs explicit identities")
		}
	}
	if c.Audit.Mirror != nil {
		v.program("audit.mirror", c.Audit.Mirror.Program)
	}
	v.need(c.Store.Postgres == "" || interceptor.CheckSecretSource(c.Store.Postgres) == nil, "store.postgres",
		"postgres must be env:NAME or file:/path, where the URL is kept; the URL itself is a secret")
	if c.Audit.Witnesses != nil {
		v.witnesses(*c.Audit.Witnesses)
	}
	v.timestamp(c.Audit.Timestamp)
	v.gate(c.Gate)
	v.reserved()
	v.server(c.Server)
	for i, a := range c.Approvals {
		v.approval(fmt.Sprintf("approval.%d", i), a)
	}
	return v.err
}

type validator struct {
	c   *Config
	err error
}

func (v *validator) need(ok bool, key, format string, args ...any) {
	if !ok && v.err == nil {
		v.err = interceptor.Errorf(interceptor.Invalid, "%s: %s",
			cmp.Or(v.c.Locate(key), key), fmt.Sprintf(format, args...))
	}
}

// table finds what decoding into a Config hides. Names are read in any letter
// case, so a second spelling would replace the first; and a check that a
// template left empty would look like one that was never asked for.
func (v *validator) table(prefix string, table map[string]any) {
	spelt := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		name := strings.ToLower(key)
		at := prefix + name
		// An array of tables has a line only under an index.
		v.need(spelt[name] == "", at+".0", "%q is also spelt %q; use one spelling", key, spelt[name])
		spelt[name] = key
		const empty = "%s is empty; give it a value, or leave it out"
		isCheck := prefix == "gate." || prefix == "store." || prefix == "client." || name == "sha256"
		switch value := table[key].(type) {
		case string:
			v.need(value != "" || !isCheck, at, empty, name)
		case map[string]any:
			if name != "config" && name != "claims" { // their names are not ours
				v.table(at+".", value)
			}
		case []any:
			v.need(len(value) > 0 || !isCheck, at, empty, name)
			for i, item := range value {
				if inner, ok := item.(map[string]any); ok {
					v.table(fmt.Sprintf("%s.%d.", at, i), inner)
				}
			}
		}
	}
}

func (v *validator) name(at, name string, seen map[string]bool) {
	v.need(plainName(name), at+".name", "it needs a name of letters, digits, '.', '_' and '-'")
	v.need(!seen[name], at+".name", "the name %q is used twice", name)
	seen[name] = true
}

func (v *validator) patterns(at string, patterns []string) {
	for _, p := range patterns {
		_, err := path.Match(p, "")
		v.need(err == nil && p != "" && !strings.ContainsAny(p, " ,/"), at, `%q is not a pattern such as "hsm-*"`, p)
	}
}

func (v *validator) program(at string, p Program) {
	v.need((p.Plugin == "") != (len(p.Command) == 0), at, "it needs either plugin or command")
	v.need(p.Plugin == "" || plainName(p.Plugin), at+".plugin",
		"plugin is the name of a bundled plugin; a path goes in command")
	v.need(len(p.Command) == 0 || filepath.IsAbs(p.Command[0]), at+".command",
		"command must start with an absolute path")
	v.need(p.SHA256 == "" || sha256Hex(p.SHA256), at+".sha256", "sha256 must be 64 hex digits")
	for i, variable := range p.Env {
		name, _, _ := strings.Cut(variable, "=")
		_, err := path.Match(name, "")
		v.need(err == nil && name != "", at+".env", "item %d of env is not a name, a glob or NAME=value", i+1)
	}
}

func (v *validator) gate(g Gate) {
	v.need(g.Quorum >= 0, "gate.quorum", "quorum cannot be negative")
	v.need(g.MinScore == nil || (*g.MinScore >= 0 && *g.MinScore <= 1), "gate.min_score",
		"min_score must be from 0 to 1")
	v.need(g.RetiredGraceDays == nil || (*g.RetiredGraceDays >= 0 && *g.RetiredGraceDays <= 36500),
		"gate.retired_grace_days", "retired_grace_days must be from 0 to 36500")
	v.need(vc.CheckGitHash(g.Hash) == nil, "gate.hash", "hash must be a commit of 7 to 64 hex digits")
	_, err := cosig.NewPolicy(g.Witnesses, 0)
	v.need(err == nil, "gate.witnesses", "%v", err)
	_, err = cosig.NewPolicy(g.Witnesses, g.WitnessQuorum)
	v.need(err == nil, "gate.witness_quorum", "%v", err)
	v.need(len(g.Witnesses) == 0 || g.Audit, "gate.witnesses", "witnesses goes with audit = true")
	for _, signer := range g.Signers {
		identity, keyID, pinned := strings.Cut(signer, "=")
		v.need(registry.CheckIdentity(identity) == nil && (!pinned || sha256Hex(keyID)),
			"gate.signers", "%q is not ID or ID=KEY_ID, with a key ID of 64 hex digits", signer)
	}
}

// reserved checks the identities that sign one kind of thing only.
func (v *validator) reserved() {
	audit, psi, pq := v.c.Audit.Identity, v.c.PSI.Identity, v.c.PSI.PQIdentity
	for _, s := range [][2]string{{"audit.identity", audit}, {"psi.identity", psi}, {"psi.pq_identity", pq}} {
		v.need(s[1] == "" || registry.CheckIdentity(s[1]) == nil, s[0], "%q is not a valid identity", s[1])
	}
	v.need(audit == "" || (audit != psi && audit != pq), "audit.identity",
		"checkpoints and receipts need separate identities")
	if pq == "" {
		return
	}
	v.need(psi != "" && psi != pq, "psi.pq_identity", "pq_identity needs another identity beside it, for Ed25519")
	// Only the first bundled back end that is sure to take the identity counts.
	for _, ic := range v.c.Interceptors {
		if ic.Plugin != "" && text.Covers(ic.Identities, psi) {
			v.need(ic.Plugin != "awskms", "psi.pq_identity",
				"a hybrid receipt is longer than the 4,096 bytes that AWS KMS signs with Ed25519; "+
					"keep %q elsewhere or drop pq_identity", psi)
			return
		}
	}
}
