//go:build unix

package runs_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// TestLinksOutOfTheRun moves a part of a certified run outside and links to it,
// so that only the jail can tell the difference.
func TestLinksOutOfTheRun(t *testing.T) {
	for _, name := range []string{"", "run.jsonl", "run_manifest.json", "reports", "reports/summary.html"} {
		for _, absolute := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " ", absolute), func(t *testing.T) {
				w := newWorkspace(t)
				w.certify(options{})
				outside := filepath.Join(w.Runs, "outside")
				testkit.OK(t, os.Rename(w.path(name), outside))
				if !absolute {
					outside = testkit.Must(filepath.Rel(filepath.Dir(w.path(name)), outside))
				}
				testkit.OK(t, os.Symlink(outside, w.path(name)))
				w.gate(policy{AllowUnlisted: true}, certificate.PathEscape)
				if name != "run_manifest.json" {
					w.refuse(options{}, interceptor.Denied, "symbolic link")
					return
				}
				old := w.read("../outside")
				w.certify(options{})
				w.gate(policy{})
				if w.read("../outside") != old {
					t.Error("the certificate was written through the link")
				}
			})
		}
	}
}

func TestCopiesStayInReports(t *testing.T) {
	w := newWorkspace(t)
	testkit.OK(t, errors.Join(os.Mkdir(w.Reports, 0o755), os.Symlink(w.Runs, filepath.Dir(w.copyPath()))))
	w.refuse(options{}, interceptor.Denied, "symbolic link")
}

func TestRunIDIsNoPath(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{})
	for _, id := range []string{"../runs/r", w.path(""), "r/.", ".."} {
		wantReasons(t, testkit.Must(w.Verify(t.Context(), w.keys, certificate.VerifyOptions{RunID: id})), certificate.PathEscape)
		_, err := w.Read(id)
		wantError(t, err, interceptor.Invalid, "run ID")
	}
}

func TestWhatIsNotARegularFile(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{})
	for link, target := range map[string]string{
		"file": "reports/summary.html", "folder": "reports", "trace": "run.jsonl",
		"manifest": "run_manifest.json", "dangling": "nothing", "loop": "loop",
	} {
		testkit.OK(t, os.Symlink(target, w.path(link)))
	}
	testkit.OK(t, errors.Join(syscall.Mkfifo(w.path("pipe"), 0o600), os.Link(w.path("run.jsonl"), w.path("hard"))))
	c := w.certify(options{})
	wantText(t, fmt.Sprint(slices.Sorted(maps.Keys(c.Evidence))), "[file reports/summary.html]")
	w.gate(policy{AllowUnlisted: true})
	wantText(t, textOf(w.gate(policy{}, certificate.EvidenceUnlisted)), "pipe is not", "folder is not")
}

func TestFIFONeverBlocks(t *testing.T) {
	for name, want := range map[string]certificate.Reason{
		"": certificate.NotFound, "run.jsonl": certificate.TraceMismatch, "run_manifest.json": certificate.Malformed,
		"reports": certificate.EvidenceMissing, "reports/summary.html": certificate.EvidenceMismatch,
	} {
		w := newWorkspace(t)
		w.certify(options{})
		testkit.OK(t, errors.Join(os.RemoveAll(w.path(name)), syscall.Mkfifo(w.path(name), 0o600)))
		w.gate(policy{AllowUnlisted: true}, want)
		switch name {
		case "":
			w.refuse(options{}, interceptor.NotFound, "not a folder")
		case "run.jsonl":
			w.refuse(options{}, interceptor.Denied, "not a regular file")
		}
	}
}

func TestNameThatIsNotUTF8(t *testing.T) {
	w := newWorkspace(t)
	w.certify(options{})
	if err := os.Mkdir(w.path("caf\xe9"), 0o755); err != nil {
		t.Skipf("this file system has only UTF-8 names: %v", err)
	}
	w.write("caf\xe9/x", "")
	w.refuse(options{}, interceptor.Denied, `caf\xe9/x is not UTF-8`)
	wantText(t, textOf(w.gate(policy{}, certificate.EvidenceUnlisted)), `caf\xe9/x`)
}
