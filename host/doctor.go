package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/mirror"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Level says how much a [Finding] matters.
type Level string

// The levels.
const (
	LevelOK   Level = "ok"
	LevelWarn Level = "warn"
	LevelFail Level = "fail"
)

// A Finding is one thing that [Host.Doctor] saw. Unless its level is OK, Hint
// says what to do about it.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitzero"`
}

type doctor struct {
	*Host
	findings []Finding
}

// Doctor checks the configuration, each plugin, each key against its pin, file
// modes and the chain. It signs nothing and changes nothing.
func (h *Host) Doctor(ctx context.Context) []Finding {
	d := &doctor{Host: h}
	d.configuration()
	for _, r := range h.allRoutes() {
		d.plugin(ctx, r)
	}
	d.keys(ctx)
	d.auditChain(ctx)
	return d.findings
}

func (d *doctor) add(level Level, subject, hint, format string, args ...any) {
	d.findings = append(d.findings, Finding{level, subject, fmt.Sprintf(format, args...), hint})
}

// failed reports err, if there is one, with its own hint or else the given one.
func (d *doctor) failed(subject, hint string, err error) bool {
	if err != nil {
		d.add(LevelFail, subject, cmp.Or(interceptor.HintOf(err), hint), "%v", err)
	}
	return err != nil
}

// mode reports a file that has any of the permission bits.
func (d *doctor) mode(subject, path string, bits fs.FileMode) {
	info, err := os.Stat(path)
	if err != nil || runtime.GOOS == "windows" || info.Mode()&bits == 0 {
		return
	}
	if bits&0o004 != 0 {
		d.add(LevelFail, subject, "chmod 600 "+path, "other users can read or change %s (mode %03o)", path, info.Mode().Perm())
	} else {
		d.add(LevelFail, subject, "chmod o-w "+path, "every user can change %s (mode %03o)", path, info.Mode().Perm())
	}
}

const (
	secretBits  = 0o027 // a service's group may read
	trustedBits = 0o002
)

func (d *doctor) configuration() {
	const subject = "configuration"
	path := d.cfg.Path()
	d.add(LevelOK, subject, "", "%s", cmp.Or(path, "none, so only PEM keys sign"))
	d.mode(subject, path, trustedBits)
	if abs, err := filepath.Abs(path); err == nil && path != "" && within(d.opts.Root, abs) {
		d.add(LevelWarn, subject, "keep it outside, where the code under test cannot change it",
			"it is inside the workspace, and it names programs to run")
	}
	if policy, err := d.GatePolicy(); !d.failed(subject, "correct [gate]", err) {
		d.failed(subject, "correct [gate]", policy.Validate())
	}
	for _, c := range d.cfg.Interceptors {
		d.secretFiles("plugin "+c.Name, c.Program)
	}
	d.mode(subject, d.cfg.Server.TLSKey, secretBits)
}

// secretFiles checks the files that a plugin's *_source settings name.
func (d *doctor) secretFiles(subject string, p config.Program) {
	for _, name := range slices.Sorted(maps.Keys(p.Config)) {
		source, _ := p.Config[name].(string)
		if path, ok := strings.CutPrefix(source, "file:"); ok && strings.HasSuffix(name, "_source") {
			if _, err := os.Stat(path); err != nil {
				d.add(LevelWarn, subject, "create it on the machines that sign", "%s: %v", name, err)
			}
			d.mode(subject, path, secretBits)
		}
	}
}

func (d *doctor) plugin(ctx context.Context, r *route) {
	subject := "plugin " + r.name
	if r.process == nil {
		return
	}
	if !d.failed(subject, "--log-level debug shows what it printed", r.wrap(r.process.Ping(ctx))) {
		d.add(LevelOK, subject, "", "starts and takes its settings")
	}
	d.mode(subject, r.start.Command[0], trustedBits)
	if r.plugin == "" && r.start.SHA256 == "" {
		d.add(LevelWarn, subject, "set sha256 to the output of: sha256sum "+r.start.Command[0], "its program is not pinned")
	}
}

func (d *doctor) keys(ctx context.Context) {
	identities, err := d.registry.Identities()
	if d.failed("registry", "check --trust-root", err) {
		return
	}
	d.mode("registry", d.registry.Dir(), trustedBits)
	if len(identities) == 0 {
		d.add(LevelWarn, "registry", "sealhost key generate ID", "%s has no keys", d.registry.Dir())
	}
	for _, identity := range []string{d.cfg.Audit.Identity, d.cfg.PSI.Identity, d.cfg.PSI.PQIdentity} {
		if identity != "" && !slices.Contains(identities, identity) {
			d.add(LevelFail, "key "+identity, "sealhost key generate "+identity, "the configuration names it, but it has no pinned key")
		}
	}
	for _, identity := range identities {
		d.key(ctx, identity)
	}
	// A private key that is not pinned yet is as secret as any.
	folders, _ := os.ReadDir(d.registry.Dir())
	for _, folder := range folders {
		files, _ := os.ReadDir(filepath.Join(d.registry.Dir(), folder.Name()))
		for _, file := range files {
			bits := fs.FileMode(trustedBits)
			if strings.HasPrefix(file.Name(), "private_key") {
				bits = 0o077
			}
			d.mode("key "+folder.Name(), filepath.Join(d.registry.Dir(), folder.Name(), file.Name()), bits)
		}
	}
}

func (d *doctor) key(ctx context.Context, identity string) {
	subject := "key " + identity
	ring, err := d.registry.Keyring(identity)
	if d.failed(subject, "restore its folder from a copy that you trust", err) {
		return
	}
	pinned := ring.Active()
	revoked := pinned == nil
	if !revoked {
		revoked, err = d.registry.Revoked(pinned.ID)
	}
	if d.failed(subject, "", err) {
		return
	}
	if revoked {
		d.add(LevelWarn, subject, "to sign again: sealhost key rotate "+identity+" --generate", "it is revoked")
		return
	}
	d.failed(subject, "sealhost key rotate "+identity+" --generate --algorithm NAME", d.checkReserved(identity, pinned.Algorithm))
	if d.comparePin(ctx, identity, pinned) && d.reservedFor(identity) == "" && pinned.Allows(interceptor.Blob) && len(pinned.Usage) > 1 {
		d.add(LevelWarn, subject, "give each purpose a key of its own: sealhost key pin "+identity+" --usage PURPOSE",
			"whoever may sign blobs with it can make any of its signatures, a certificate's too")
	}
}

// comparePin reports whether the key signs on this machine.
func (d *doctor) comparePin(ctx context.Context, identity string, pinned *registry.Key) bool {
	subject := "key " + identity
	r, current, err := d.currentKey(ctx, newRequest(ctx, identity, "", ""))
	switch {
	case r == d.fallback && interceptor.KindOf(err) == interceptor.NotFound:
		d.add(LevelOK, subject, "", "%s, for verifying only", pinned.Algorithm)
		return false
	case pinned.Opaque() && err == nil:
		d.add(LevelWarn, subject, "if its public key can be had: sealhost key rotate "+identity+" --public-key FILE",
			"it is opaque: only the interceptor %s can verify its signatures", r.name)
	case errors.Is(err, interceptor.ErrNotImplemented) || (err == nil && len(current.SPKI) == 0):
		d.add(LevelOK, subject, "", "%s; %s cannot tell its key, so each signature is the test", pinned.Algorithm, r.name)
	case d.failed(subject, "check the interceptor's settings and its back end", err):
	case interceptor.KeyID(current.SPKI) != pinned.ID:
		d.failed(subject, "", keyDiffers(identity, interceptor.KeyID(current.SPKI), pinned.ID))
	default:
		d.add(LevelOK, subject, "", "%s in %s matches its pin", pinned.Algorithm, r.name)
	}
	return true
}

func (d *doctor) auditChain(ctx context.Context) {
	const subject = "chain"
	path := filepath.Join(d.auditDir, audit.FileName)
	d.mode(subject, d.auditDir, trustedBits)
	d.mode(subject, path, trustedBits)
	report, err := d.VerifyAudit(ctx, AuditOptions{})
	if interceptor.KindOf(err) == interceptor.NotFound {
		d.add(LevelOK, subject, "", "none yet; it begins with the first key or signature")
		d.mirrorReach(ctx, audit.Head{Origin: "sealhost/none"})
		return
	}
	if d.failed(subject, "check the permissions in "+d.auditDir, err) {
		return
	}
	for _, fault := range report.Faults {
		d.add(LevelFail, subject, "if the settings are right, keep the folder as evidence; with a mirror, sealhost audit restore brings the chain back", "%s", fault)
	}
	if !report.OK {
		return
	}
	live := report.Chains[len(report.Chains)-1]
	d.add(LevelOK, subject, "", "%d lines link up, %d of them under a checkpoint", live.Size, live.Witnessed)
	if f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_RDWR|os.O_APPEND); !d.failed(subject, "nothing is signed until this user can append to it", err) {
		f.Close()
	}
	if live.Unfinished > 0 {
		d.add(LevelWarn, subject, "check the space on its disk; the next signature recovers it", "it ends in an unfinished write")
	}
	if live.Witnessed == 0 {
		d.add(LevelWarn, subject, "run sealhost audit checkpoint regularly, and keep its output elsewhere",
			"it has no checkpoint, so a cut tail or a full rewrite would not show")
	}
	d.mirrorReach(ctx, live.Head)
}

func (d *doctor) mirrorReach(ctx context.Context, head audit.Head) {
	const subject = "mirror"
	if d.mirror == nil {
		return
	}
	sent := d.mirror.Sent(head.Origin)
	held, err := mirror.Held(ctx, d.mirror.sink, head.Origin)
	if d.failed(subject, "check [audit.mirror] and its credentials", err) {
		return
	}
	switch {
	case held < sent:
		d.add(LevelFail, subject, "find out who removed them; sealhost audit mirror sends them again", "%s", lostLines(sent, held))
	case held < head.Size:
		d.add(LevelWarn, subject, "sealhost audit mirror", "it lags by %d line(s)", head.Size-held)
	default:
		d.add(LevelOK, subject, "", "answers, and is level with the chain")
	}
}
