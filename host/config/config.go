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
	// Plugin names the program sealhost-<Plugin> beside sealhost, or "pem".
	Plugin string `toml:"plugin"`
	// Command is an absolute path, and arguments.
	Command []string `toml:"command"`
	// SHA256 pins the program, at every start.
	SHA256 string `toml:"sha256"`
	// Env lists the variables that it gets: names, globs and NAME=value.
	Env []string `toml:"env"`
	// Timeout bounds each call. The default is ten seconds.
	Timeout Duration `toml:"timeout"`
	// Config is the plugin's own table, which only it understands.
	Config map[string]any `toml:"config"`
}

// An Interceptor is one [[interceptor]]. They are asked in their order.
type Interceptor struct {
	Name string `toml:"name"`
	// Identities are the patterns that it is asked about; nil means all.
	Identities []string `toml:"identities"`
	// Opaque names its algorithm, if the host does not know that.
	Opaque string `toml:"opaque"`
	Program
}

// Registry is [registry].
type Registry struct {
	Dir string `toml:"dir"`
	// AllowPEM, if false, forbids private keys in files and in the environment. If
	// it is nil, a host with another back end takes no new one.
	AllowPEM *bool `toml:"allow_pem"`
}

// Store is [store].
type Store struct {
	// Postgres is the source of a database's URL: env:NAME or file:/path. With it
	// the chain, the checkpoints, the keyrings and the ledger are kept there.
	Postgres string `toml:"postgres"`
}

// Gate is [gate]: the flags of the gate command, as standing policy.
type Gate struct {
	Signers          []string `toml:"signers"`
	Quorum           int      `toml:"quorum"`
	RequireAlgorithm string   `toml:"require_algorithm"`
	MinScore         *float64 `toml:"min_score"`
	Hash             string   `toml:"hash"`
	// VerifyLedger has no effect: the ledger is always checked.
	VerifyLedger bool `toml:"verify_ledger"`
	// StrictLedger is true unless it is set.
	StrictLedger   *bool `toml:"strict_ledger"`
	RequireMetrics bool  `toml:"require_metrics"`
	Audit          bool  `toml:"audit"`
	Offline        bool  `toml:"offline"`
	// Witnesses are the verifier keys of those who must have cosigned the
	// checkpoint: WitnessQuorum of them, or all if that is zero.
	Witnesses     []string `toml:"witnesses"`
	WitnessQuorum int      `toml:"witness_quorum"`
	// RetiredGraceDays is how long after a key's retirement its certificates
	// still pass. The default is 90.
	RetiredGraceDays *int `toml:"retired_grace_days"`
}

// Audit is [audit].
type Audit struct {
	Dir string `toml:"dir"`
	// Identity signs checkpoints, and nothing else.
	Identity string  `toml:"identity"`
	Mirror   *Mirror `toml:"mirror"`
	// Witnesses cosign each checkpoint. The pointer keeps an Audit comparable.
	Witnesses *[]Witness `toml:"witness"`
	Timestamp *Timestamp `toml:"timestamp"`
}

// A Witness is one [[audit.witness]].
type Witness struct {
	// URL is what comes before /add-checkpoint.
	URL string `toml:"url"`
	// Key is its verifier key, as NAME+HASH+KEY.
	Key string `toml:"key"`
}

// Timestamp is [audit.timestamp], an RFC 3161 authority.
type Timestamp struct {
	URL string `toml:"url"`
	// CACert is a PEM file with the roots that its stamps must lead to.
	CACert string `toml:"ca_cert"`
}

// Mirror is [audit.mirror].
type Mirror struct {
	// Required withholds each signature until its entry is in the mirror. In a file
	// it is true unless it is given.
	Required bool `toml:"required"`
	Program
}

// PSI is [psi]. Its identities sign receipts, and nothing else.
type PSI struct {
	Dir        string `toml:"dir"`
	Identity   string `toml:"identity"`
	PQIdentity string `toml:"pq_identity"`
	// Issuer is the name in the trust anchor. The default is Identity.
	Issuer string `toml:"issuer"`
}

// Client is [client]: the server that commands ask, in place of signing here.
type Client struct {
	URL string `toml:"url"`
	// TokenSource is env:NAME, file:/path or github:AUDIENCE.
	TokenSource string `toml:"token_source"`
	// CACert, ClientCert and ClientKey are PEM files.
	CACert     string `toml:"ca_cert"`
	ClientCert string `toml:"client_cert"`
	ClientKey  string `toml:"client_key"`
	// WaitForApproval is how long a signature pauses for its approvers.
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
