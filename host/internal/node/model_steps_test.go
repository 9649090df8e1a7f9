package node_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var modelIdentities = []string{"a", "b", "c", "notary", "issuer"}

func pick[T any](m *model, from ...T) T { return from[m.rand.IntN(len(from))] }

func (m *model) step() {
	switch n := m.rand.IntN(100); {
	case n < 45:
		m.request()
	case n < 55:
		m.fillDisk()
	case n < 70:
		pick(m, m.reload, m.restart, m.kill, m.tidyUp)()
	case n < 77:
		m.backUp()
	case m.restored == nil && n < 97:
		m.restore()
	default:
		m.mend()
	}
}

// request asks the host for something, which may well fail.
func (m *model) request() {
	switch n := m.rand.IntN(26) - 6; {
	case n < -4:
		alias, err := pinAlias(m.t.Context(), m.host, m.backend, m.rand, pick(m, "b", "c", "notary", "issuer"))
		_ = m.did("pin "+alias, err)
		m.names = append(m.names, alias)
	case n < 3:
		_ = m.sign(pick(m, m.names...), anyPurpose(m.rand))
	case n < 7:
		_ = m.sign("a", interceptor.Blob)
	case n < 11:
		_ = m.seal()
	case n < 12:
		_ = m.checkpoint()
	case n < 15:
		_, err := m.host.Notary.Rollover(m.t.Context(), m.host.Chain, "")
		_ = m.did("roll over", err)
	case n < 16:
		_ = m.generate("b", false)
	case n < 18:
		_ = m.generate(pick(m, modelIdentities...), true)
	default:
		m.revoke(pick(m, modelIdentities...))
	}
}

func (m *model) sign(identity string, purpose interceptor.Purpose) error {
	message := fmt.Append(nil, m.rand.Uint64())
	sig, err := m.host.Sign(m.t.Context(), &api.SignRequest{Identity: identity, Purpose: purpose, Payload: interceptor.Payload{Message: message}})
	if m.did(fmt.Sprintf("sign a %s as %s", purpose, identity), err) == nil {
		m.releasedSignature(sig)
	}
	return err
}

func (m *model) seal() error {
	receipt, err := m.host.Seal(m.t.Context(), psi.Hash{byte(m.rand.Uint64())}.Digest())
	if m.did("seal", err) == nil {
		m.releasedReceipt(receipt)
	}
	return err
}

func (m *model) checkpoint() error {
	c, err := m.host.Notary.Checkpoint(m.t.Context(), "")
	if m.did("checkpoint", err) == nil {
		words := strings.Fields(string(c.Note))
		signature := testkit.Must(base64.StdEncoding.DecodeString(words[len(words)-1]))
		m.released(hex.EncodeToString(signature[len(signature)-ed25519.SignatureSize:]))
	}
	return err
}

func (m *model) generate(identity string, rotate bool) error {
	_, err := m.host.Keys.Generate(m.t.Context(), identity, keys.Options{Rotate: rotate})
	return m.did(fmt.Sprintf("generate %s, rotate=%v", identity, rotate), err)
}

func (m *model) revoke(identity string) {
	key, err := m.host.RevokeKey(m.t.Context(), identity, "", "")
	if m.did("revoke "+identity, err) == nil {
		m.keys.revoked[key.ID] = true
	}
}

// fillDisk makes a few requests on a full disk. The process may not outlive that.
func (m *model) fillDisk() {
	fault := 1 + m.rand.Int32N(int32(diskFaults)-1)
	m.t.Log("the disk is full, with fault", fault)
	disk := m.disk
	disk.fault.Store(fault)
	for range 1 + m.rand.IntN(3) {
		m.request()
		m.check()
	}
	if m.rand.IntN(3) == 0 {
		m.kill()
	}
	disk.fault.Store(int32(noFault))
	m.t.Log("the disk has room")
}

// tidyUp moves the archives away and deletes the caches, between two processes.
func (m *model) tidyUp() {
	if m.restored != nil {
		return
	}
	m.t.Log("move the archives away, and delete the caches")
	m.host.Close()
	away := m.t.TempDir()
	if err := os.Rename(m.path("audit/archive"), filepath.Join(away, "archive")); !errors.Is(err, fs.ErrNotExist) {
		testkit.OK(m.t, err)
	}
	maps.Copy(m.away, hosttest.Recorded(m.t, away))
	for _, path := range testkit.Must(filepath.Glob(m.path(hosttest.ChainFile + ".lookup*"))) {
		testkit.OK(m.t, os.Remove(path))
	}
	testkit.OK(m.t, os.RemoveAll(m.path(hosttest.ChainFile+".state")))
	m.host, m.disk = m.start(m.root)
}

func (m *model) reload() {
	m.t.Log("reload")
	next := testkit.Must(m.host.Reopen(modelOptions(m.root)))
	testkit.OK(m.t, next.Router.Register("hsm", m.backend, []string{"*"}))
	m.host.Close()
	m.host = next
}

func (m *model) restart() {
	m.t.Log("restart")
	m.host.Close()
	m.host, m.disk = m.start(m.root)
}

// kill goes on from a copy of the files, so that nothing the host does from now
// on counts. It may have been in the middle of a line.
func (m *model) kill() {
	killed, torn := m.host, pick(m, "", hosttest.ChainFile, hosttest.LedgerFile)
	m.t.Log("kill", torn)
	m.root = m.copyWorkspace()
	m.closing.Go(func() { killed.Close() })
	// A log that is stopped gets no writes to tear.
	if _, err := os.Stat(m.path(torn)); err == nil && torn != "" && m.restored == nil {
		f := testkit.Must(os.OpenFile(m.path(torn), os.O_WRONLY|os.O_APPEND, 0))
		testkit.Must(f.WriteString(`{"algorithm":"ED25519","caller":"c`))
		testkit.OK(m.t, f.Close())
	}
	m.host, m.disk = m.start(m.root)
}

// copyWorkspace returns the root of a copy.
func (m *model) copyWorkspace() string {
	m.disk.paused.Lock()
	defer m.disk.paused.Unlock()
	root := m.t.TempDir()
	hosttest.Copy(m.t, m.path(""), filepath.Join(root, ".aes"))
	return root
}

func (m *model) backUp() {
	if m.restored == nil {
		m.t.Log("make backup", len(m.backups))
		m.backups = append(m.backups, filepath.Join(m.copyWorkspace(), ".aes"))
	}
}

// A restoredPart is a file or folder that came from a backup.
type restoredPart struct {
	name string
	// before is a copy of .aes as it was then.
	before string
}

// restore puts one file or folder of a backup in place.
func (m *model) restore() {
	n := m.rand.IntN(len(m.backups))
	names := []string{"audit", hosttest.ChainFile, "psi", hosttest.LedgerFile, "keys", "keys/a"}
	if m.rand.IntN(2) == 0 {
		names = partsOf(m.backups[n])
	}
	name := pick(m, names...)
	if _, err := os.Stat(filepath.Join(m.backups[n], name)); err != nil {
		return
	}
	// An archive's folder is copied over, which adds to it. Only audit verify
	// notices an archive that is gone.
	overwrite := m.rand.IntN(2) == 0 || strings.Contains(name, "archive")
	m.t.Logf("restore %s from backup %d, overwrite=%v", name, n, overwrite)
	// An entry written after the copy would be lost by putting that copy back.
	for deadline := time.Now().Add(30 * time.Second); node.Owed(m.host) > 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			m.t.Fatal("the entries for withheld signatures were never written")
		}
	}
	m.restored = &restoredPart{name, filepath.Join(m.copyWorkspace(), ".aes")}
	m.replace(m.backups[n], name, overwrite)
}

// partsOf lists a backup's files and folders, except those that were set aside.
func partsOf(backup string) (names []string) {
	_ = fs.WalkDir(os.DirFS(backup), ".", func(name string, _ fs.DirEntry, err error) error {
		if name != "." && !strings.Contains(name, ".before-") {
			names = append(names, name)
		}
		return err
	})
	return names
}

// replace takes a file or folder from a copy of .aes, as cp does or else as mv does.
func (m *model) replace(from, name string, overwrite bool) {
	m.disk.paused.Lock()
	defer m.disk.paused.Unlock()
	if !overwrite {
		testkit.OK(m.t, os.RemoveAll(m.path(name)))
	}
	if _, err := os.Stat(filepath.Join(from, name)); !errors.Is(err, fs.ErrNotExist) {
		hosttest.Copy(m.t, filepath.Join(from, name), m.path(name))
	}
}
