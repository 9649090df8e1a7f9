// Package config reads sealhost's configuration file.
//
// The file is never looked for in the workspace, because it names programs to
// run and the workspace is what is under test. The zero [Config] is valid: it
// signs with PEM keys in the workspace.
package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/pelletier/go-toml/v2"
)

// Config is the whole file. A relative Dir is relative to the workspace.
type Config struct {
	Interceptors []Interceptor `toml:"interceptor"`
	Registry     Registry      `toml:"registry"`
	Store        Store         `toml:"store"`
	Gate         Gate          `toml:"gate"`
	Audit        Audit         `toml:"audit"`
	PSI          PSI           `toml:"psi"`
	Server       Server        `toml:"server"`
	Client       Client        `toml:"client"`
	Approvals    []Approval    `toml:"approval"`

	path  string
	sum   [sha256.Size]byte // of the file
	lines map[string]int    // by dotted key, such as interceptor.0.name
}

// Path returns the file that c was loaded from, or "".
func (c *Config) Path() string { return c.path }

// SHA256 returns the hex digest of the file, or of the settings if they came from none.
func (c *Config) SHA256() string {
	sum := c.sum
	if c.lines == nil {
		text, _ := toml.Marshal(c) // what TOML cannot carry, no plugin takes
		sum = sha256.Sum256(text)
	}
	return hex.EncodeToString(sum[:])
}

// A Program says how to start a plugin. It has either Plugin or Command.
type Program struct {
	// Plugin is `pem`, or `NAME` for the program `sealhost-NAME` beside `sealhost`. `PATH` is never searched.
	Plugin string `toml:"plugin"`
	// Command is an absolute path and arguments, in place of `plugin`.
	Command []string `toml:"command"`
	// SHA256 is the program's digest, checked at every start. It does not cover a script that is only an argument.
	SHA256 string `toml:"sha256"`
	// Env lists the variables that it gets: names, globs and `NAME=value`.
	Env []string `toml:"env"`
	// Timeout bounds each call, by default to `"10s"`. Making a key gets at least two minutes.
	Timeout Duration `toml:"timeout"`
	// Config is the plugin's own table. In place of a secret, give its source.
	Config map[string]any `toml:"config"`
}

// An Interceptor is one [[interceptor]]. They are asked in their order.
type Interceptor struct {
	// Name is its name in the chain and in the log.
	Name string `toml:"name"`
	// Identities are the patterns that it is asked about, such as `hsm-*`; by default all.
	Identities []string `toml:"identities"`
	// Opaque names its algorithm, if only this interceptor can verify that.
	Opaque string `toml:"opaque"`
	Program
}

// Registry is [registry].
type Registry struct {
	// Dir is the folder of pins and PEM keys, by default `.aes/keys`.
	Dir string `toml:"dir"`
	// AllowPEM allows or forbids private keys in files and in the environment. If it is not set, a host with another
	// back end takes no new one.
	AllowPEM *bool `toml:"allow_pem"`
}

// Store is [store].
type Store struct {
	// Postgres is the source of a database's URL. The chain, checkpoints, pins and ledger are then kept there.
	Postgres string `toml:"postgres"`
}

// Gate is [gate]: the flags of the gate command, as standing policy.
type Gate struct {
	// Signers are those who count, as `ID` or `ID=KEY_ID`.
	Signers []string `toml:"signers"`
	// Quorum is how many of them must have signed; by default all.
	Quorum int `toml:"quorum"`
	// RequireAlgorithm counts only signers who used it.
	RequireAlgorithm string `toml:"require_algorithm"`
	// MinScore is the lowest score that passes.
	MinScore *float64 `toml:"min_score"`
	// Hash is the git commit to demand.
	Hash string `toml:"hash"`
	// VerifyLedger has no effect: the ledger is always checked.
	VerifyLedger bool `toml:"verify_ledger"`
	// StrictLedger refuses a file that the ledger does not list. It is on by default.
	StrictLedger *bool `toml:"strict_ledger"`
	// RequireMetrics demands a score that comes from WSM metrics.
	RequireMetrics bool `toml:"require_metrics"`
	// Audit demands each signature in the chain, under a trusted checkpoint.
	Audit bool `toml:"audit"`
	// Offline starts no plugin.
	Offline bool `toml:"offline"`
	// Witnesses are the verifier keys of those who must have cosigned that checkpoint.
	Witnesses []string `toml:"witnesses"`
	// WitnessQuorum is how many of them; by default all.
	WitnessQuorum int `toml:"witness_quorum"`
	// RetiredGraceDays is how long after a key's retirement its certificates pass; by default 90.
	RetiredGraceDays *int `toml:"retired_grace_days"`
}

// Audit is [audit].
type Audit struct {
	// Dir is the chain's folder, by default `.aes/audit`.
	Dir string `toml:"dir"`
	// Identity is the notary, which signs checkpoints and nothing else.
	Identity string  `toml:"identity"`
	Mirror   *Mirror `toml:"mirror"`
	// Witnesses cosign each checkpoint. The pointer keeps an Audit comparable.
	Witnesses *[]Witness `toml:"witness"`
	Timestamp *Timestamp `toml:"timestamp"`
}

// A Witness is one [[audit.witness]].
type Witness struct {
	// URL is what comes before `/add-checkpoint`: `https`, or on loopback. There can be 15 witnesses.
	URL string `toml:"url"`
	// Key is its verifier key, as `NAME+HASH+KEY`: Ed25519, plain or of `cosignature/v1`, or ML-DSA-44.
	Key string `toml:"key"`
}

// Timestamp is [audit.timestamp], an RFC 3161 authority.
type Timestamp struct {
	// URL is that of an RFC 3161 authority. Plain `http` will do, since the reply is signed.
	URL string `toml:"url"`
	// CACert is a PEM file of roots. When you change authority, add the new root and keep the old.
	CACert string `toml:"ca_cert"`
}

// Mirror is [audit.mirror].
type Mirror struct {
	// Required withholds each signature until its entry is in the mirror. In a file it is on by default.
	Required bool `toml:"required"`
	Program
}

// PSI is [psi]. Its identities sign receipts, and nothing else.
type PSI struct {
	// Dir is the receipt ledger's folder, by default `.aes/psi`.
	Dir string `toml:"dir"`
	// Identity signs receipts, with Ed25519, and nothing else.
	Identity string `toml:"identity"`
	// PQIdentity signs them too, with ML-DSA-65.
	PQIdentity string `toml:"pq_identity"`
	// Issuer is the name in the trust anchor, by default the identity.
	Issuer string `toml:"issuer"`
}

// Client is [client]: the server that commands ask, in place of signing here.
type Client struct {
	// URL is the server that commands ask: `https`, or `http` on loopback. Also `SEALHOST_SERVER`.
	URL string `toml:"url"`
	// TokenSource is a source or `github:AUDIENCE`, read for each request. Also `SEALHOST_TOKEN_SOURCE`, else
	// `SEALHOST_TOKEN`.
	TokenSource string `toml:"token_source"`
	// CACert is the server's authority, in place of the system's. Also `SEALHOST_CA_CERT`.
	CACert string `toml:"ca_cert"`
	// ClientCert is a client certificate, in place of a token.
	ClientCert string `toml:"client_cert"`
	// ClientKey is that certificate's key.
	ClientKey string `toml:"client_key"`
	// WaitForApproval is how long a signature waits for approvers. Also `SEALHOST_WAIT_FOR_APPROVAL`.
	WaitForApproval Duration `toml:"wait_for_approval"`
}

// A Duration is written as a string with a unit, such as "10s".
type Duration struct{ time.Duration }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	if d.Duration, err = time.ParseDuration(string(text)); err != nil || d.Duration <= 0 {
		return fmt.Errorf(`%.40q is not a positive duration with a unit, such as "10s"`, text)
	}
	return nil
}
