// Package hosttest runs hosts for the tests of their parts. They are wired as the program's
// are, with a record in a temporary folder, and with keys and a mirror in memory.
package hosttest

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// Paths in a site.
const (
	ChainFile  = "audit/audit_chain.jsonl"
	LedgerFile = "psi/ledger.jsonl"
)

// A Site is what outlasts a process: the folders audit, psi and keys, the back
// end and the bucket. Its identities are "k", "notary" and "issuer".
type Site struct {
	t       testing.TB
	Dir     string
	Backend *Backend
	// Bucket is used while the configuration has a mirror.
	Bucket *Bucket
	Config *config.Config
	// Router replaces the one that asks Backend about every identity, under the name "hsm".
	Router *plugin.Router
	// Timeout bounds each append.
	Timeout time.Duration
}

func (s *Site) fill(t testing.TB) *Site {
	if s.t = t; s.Dir == "" {
		s.Dir = t.TempDir()
	}
	s.Backend, s.Bucket = cmp.Or(s.Backend, NewBackend()), cmp.Or(s.Bucket, &Bucket{})
	s.Config = cmp.Or(s.Config, &config.Config{})
	return s
}

// NewSite returns an empty site, and makes the test a parallel one. The mirror
// may be nil.
func NewSite(t *testing.T, mirror *config.Mirror) *Site {
	t.Parallel()
	return NewSiteIn(t, mirror)
}

// NewSiteIn is [NewSite] for a test that is a parallel one already.
func NewSiteIn(t *testing.T, mirror *config.Mirror) *Site {
	if mirror != nil {
		mirror = &config.Mirror{Program: config.Program{Plugin: "s3"}, Required: mirror.Required}
	}
	s := &Site{Config: &config.Config{Audit: config.Audit{Identity: "notary", Mirror: mirror}}}
	s.Config.PSI.Identity = "issuer"
	return s.fill(t)
}

// Clone returns a second machine with a copy of the files, and the same back end
// and bucket.
func (s *Site) Clone() *Site {
	clone, cfg := *s, *s.Config
	clone.Dir, clone.Config = s.t.TempDir(), &cfg
	Copy(s.t, s.Dir, clone.Dir)
	return &clone
}

// Path returns the path of a file or folder in the site.
func (s *Site) Path(name string) string { return filepath.Join(s.Dir, name) }

// Read returns the contents of a file in the site.
func (s *Site) Read(name string) []byte { return testkit.Must(os.ReadFile(s.Path(name))) }

// Remove deletes files and folders.
func (s *Site) Remove(names ...string) {
	for _, name := range names {
		testkit.OK(s.t, os.RemoveAll(s.Path(name)))
	}
}

// Backup copies files and folders, and returns the function that restores them.
func (s *Site) Backup(names ...string) (restore func()) {
	backup := s.t.TempDir()
	for _, name := range names {
		Copy(s.t, s.Path(name), filepath.Join(backup, name))
	}
	return func() {
		s.Remove(names...)
		for _, name := range names {
			Copy(s.t, filepath.Join(backup, name), s.Path(name))
		}
	}
}

// Edit replaces the first occurrence of some text in a file.
func (s *Site) Edit(name, old, replacement string) {
	s.t.Helper()
	data := s.Read(name)
	if !bytes.Contains(data, []byte(old)) {
		s.t.Fatalf("%s does not have %q", name, old)
	}
	testkit.OK(s.t, os.WriteFile(s.Path(name), bytes.Replace(data, []byte(old), []byte(replacement), 1), 0o640))
}

// Entries returns those of the live chain.
func (s *Site) Entries() []*audit.Entry { return EntriesIn(s.t, s.Path(ChainFile)) }

// WantOnRecord fails the test unless each signature is in the chain, in one of
// its archives, or beside one.
func (s *Site) WantOnRecord(signatures ...*api.Signature) {
	s.t.Helper()
	recorded := Recorded(s.t, s.Path("audit"))
	for _, sig := range signatures {
		if !recorded[audit.HashSignature(sig.Bytes)] {
			s.t.Errorf("the signature of entry %d is not on record", sig.AuditSeq)
		}
	}
}

// Recorded returns the hashes of the signatures that a chain's folder has entries for.
// Rescued copies do not count.
func Recorded(t testing.TB, dir string) map[string]bool {
	recorded := map[string]bool{}
	archived := testkit.Must(filepath.Glob(filepath.Join(dir, "archive", "*", "*.jsonl")))
	for _, path := range append(archived, filepath.Join(dir, "audit_chain.jsonl")) {
		for _, e := range EntriesIn(t, path) {
			if hash := e.SignatureHash(); hash != "" {
				recorded[hash] = true
			}
		}
	}
	return recorded
}

// EntriesIn returns the entries in a file, which may be missing or have torn lines.
func EntriesIn(t testing.TB, path string) (entries []*audit.Entry) {
	data, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		testkit.OK(t, err)
	}
	for line := range bytes.Lines(data) {
		if e, err := audit.ParseEntry(line); err == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// Copy copies a file or a folder as cp -r does: a file that exists is overwritten
// in place.
func Copy(t testing.TB, from, to string) {
	t.Helper()
	testkit.OK(t, os.MkdirAll(filepath.Dir(to), 0o750))
	testkit.OK(t, filepath.WalkDir(from, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := to + strings.TrimPrefix(path, from)
		if d.IsDir() {
			return os.MkdirAll(target, 0o750)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o640)
	}))
}

// WantPhrase fails the test unless one of the messages has the phrase.
func WantPhrase(t testing.TB, messages []string, phrase string) {
	t.Helper()
	if !strings.Contains(strings.Join(messages, "\n"), phrase) {
		t.Errorf("got %q, want %q among them", messages, phrase)
	}
}
