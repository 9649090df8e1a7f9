// Package doctor checks a set-up: the configuration, each plugin, each key
// against its pin, and the record.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A Level says how much a [Finding] matters.
type Level string

// The levels.
const (
	OK   Level = "ok"
	Warn Level = "warn"
	Fail Level = "fail"
	// Off is for what is not set up. Only [Doctor.Wellness] has it.
	Off Level = "off"
)

// A Finding is one thing that the doctor saw. Unless its level is OK, Hint says
// what to do about it.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitzero"`
}

// An Auditor checks the chain. It leaves the registry to the doctor.
type Auditor interface {
	Verify(ctx context.Context, opts auditor.Options) (*auditor.Report, error)
}

// A Ledger can be held against what is known of it.
type Ledger interface {
	Check(ctx context.Context) (lines int64, err error)
}

// A Doctor signs nothing and changes nothing.
type Doctor struct {
	Config *config.Config
	// Root is the workspace.
	Root    string
	Policy  func() (*certificate.Policy, error)
	Router  *plugin.Router
	Keys    *keys.Keys
	Store   store.Store
	Auditor Auditor
	Ledger  Ledger
	Notary  Notary
	// Mirror may be nil.
	Mirror *mirror.Mirror
	// Launches are those of all plugins, the mirror's too.
	Launches []plugin.Launch
}

type findings []Finding

func (f *findings) add(level Level, subject, hint, format string, args ...any) {
	*f = append(*f, Finding{level, subject, fmt.Sprintf(format, args...), hint})
}

// failed reports err, if there is one, with its own hint or else the given one.
func (f *findings) failed(subject, hint string, err error) bool {
	if err != nil {
		f.add(Fail, subject, cmp.Or(interceptor.HintOf(err), hint), "%v", err)
	}
	return err != nil
}

// mode reports a file that has any of the permission bits.
func (f *findings) mode(subject, path string, bits fs.FileMode) {
	if message, hint := disk.Exposure(path, bits); message != "" {
		f.add(Fail, subject, hint, "%s", message)
	}
}

// Examine runs every check.
func (d *Doctor) Examine(ctx context.Context) []Finding {
	var f findings
	d.checkConfiguration(&f)
	d.checkFIPS(&f)
	for _, route := range d.Router.Routes() {
		checkPlugin(ctx, &f, route)
	}
	d.checkKeys(ctx, &f)
	d.checkChain(ctx, &f)
	d.checkLedger(ctx, &f)
	for _, p := range d.Store.Inspect(ctx) {
		level := Warn
		if p.Fails {
			level = Fail
		}
		f.add(level, p.Subject, p.Hint, "%s", p.Message)
	}
	return f
}

func (d *Doctor) checkConfiguration(f *findings) {
	const subject = "configuration"
	path := d.Config.Path()
	f.add(OK, subject, "", "%s", cmp.Or(path, "none, so only PEM keys sign"))
	_, err := os.Stat(filepath.Join(d.Root, "runs"))
	onlyServes := err != nil && len(d.Config.Server.Callers) > 0 // so no code is under test there
	if abs, err := filepath.Abs(path); err == nil && path != "" && !onlyServes && disk.Within(d.Root, abs) {
		f.add(Warn, subject, "keep it outside, where the code under test cannot change it",
			"it is inside the workspace, and it names programs to run")
	}
	policy, err := d.Policy()
	if err == nil {
		err = policy.Validate()
	}
	f.failed(subject, "correct [gate]", err)
	if len(d.Config.Server.Callers) > 0 {
		f.failed(subject, "correct [[approval]]", d.Config.ValidateApprovers())
	}
	for _, c := range d.Config.Server.Callers {
		checkAccess(f, c.Name, c.Expires.At)
	}
	for _, c := range d.Config.Interceptors {
		checkSecretFiles(f, "plugin "+c.Name, c.Program)
	}
	for i, w := range d.Config.Server.Webhooks {
		checkSource(f, fmt.Sprint("webhook ", i+1), "url", w.URL)
		checkSource(f, fmt.Sprint("webhook ", i+1), "secret_source", w.SecretSource)
	}
	if c := d.Config.Server.Console; c != nil {
		checkSource(f, "console", "client_secret_source", c.ClientSecretSource)
	}
	checkTLS(f, d.Config.Server)
	f.failed("OIDC", "check ca_cert and jwks_file", access.CheckIssuers(d.Config.Server))
}

// checkSource checks a setting of the server's, if it names a secret.
func checkSource(f *findings, subject, name, source string) {
	if interceptor.CheckSecretSource(source) != nil {
		return
	}
	if _, err := interceptor.ReadSecret(source); err != nil {
		f.add(Warn, subject, "the server does not start without it", "%s: %v", name, err)
	} else if path, ok := strings.CutPrefix(source, "file:"); ok {
		f.mode(subject, path, disk.SecretBits)
	}
}

// checkAccess warns of a caller in its last two weeks, and after.
func checkAccess(f *findings, name string, expires time.Time) {
	if api.EndsSoon(expires) {
		f.add(Warn, "caller "+name, "move its expires in the server's configuration, or remove it",
			"its access ends, or has ended, at %s", expires.Format(time.RFC3339))
	}
}

// checkSecretFiles checks the files that a plugin's *_source settings name.
func checkSecretFiles(f *findings, subject string, p config.Program) {
	for _, name := range slices.Sorted(maps.Keys(p.Config)) {
		source, _ := p.Config[name].(string)
		if path, ok := strings.CutPrefix(source, "file:"); ok && strings.HasSuffix(name, "_source") {
			if _, err := os.Stat(path); err != nil {
				f.add(Warn, subject, "create it on the machines that sign", "%s: %v", name, err)
			}
			f.mode(subject, path, disk.SecretBits)
		}
	}
}

func checkPlugin(ctx context.Context, f *findings, r *plugin.Route) {
	subject := "plugin " + r.Name
	if r.Process == nil {
		return
	}
	if !f.failed(subject, "--log-level debug shows what it printed", r.Wrap(r.Process.Ping(ctx))) {
		f.add(OK, subject, "", "starts and takes its settings")
	}
	f.mode(subject, r.Start.Command[0], disk.TrustedBits)
	if r.Bundled == "" && r.Start.SHA256 == "" {
		f.add(Warn, subject, "set sha256 to the output of: sha256sum "+r.Start.Command[0], "its program is not pinned")
	}
}
