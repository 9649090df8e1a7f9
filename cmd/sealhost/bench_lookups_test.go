//go:build bench

package main

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A lookUp is a command, and what its answer must have.
type lookUp struct {
	name, answer string
	args         []string
}

// oldestAndMany returns a workspace whose chain begins with a certificate and a
// blob, and the look-ups that find those.
func oldestAndMany(b *testing.B, entries int64) (*workspace, []lookUp) {
	w := newWorkspace(b)
	w.configure("[audit]\nidentity = \"notary\"")
	w.run("key", "generate", "notary")
	w.run("key", "generate", "system_id")
	testkit.OK(b, writeRun(w.path("runs/r")))
	w.run("key", "generate", "release")
	w.run("certify", "--run-id", "r", "-i", "release")
	w.write("oldest", "text")
	w.run("sign-blob", "oldest")
	oldest := testkit.Must(audit.ParseEntry([]byte(w.run("audit", "log", "--json", "--subject", "oldest"))))
	w.appendCopies(*oldest, entries)
	w.run("audit", "checkpoint")

	seq, until := fmt.Sprint(oldest.Seq), oldest.Time.Add(time.Microsecond).Format(time.RFC3339Nano)
	last := []string{"audit", "log", "--from-seq", fmt.Sprint(entries - 1000)}
	return w, []lookUp{
		{"gate --audit", "PASSED", []string{"gate", "--run-id", "r", "--audit"}},
		{"audit prove --signature", "notary", []string{"audit", "prove", "--signature", "oldest.sig"}},
		{"audit prove SEQ", "oldest", []string{"audit", "prove", seq}},
		{"audit log by time", "oldest", []string{"audit", "log", "--since", oldest.Time.Format(time.RFC3339Nano), "--until", until}},
		{"audit log by subject", "oldest", []string{"audit", "log", "--subject", "oldest"}},
		{"audit log by file", `"oldest"`, []string{"audit", "log", "--file", "oldest"}},
		{"audit log by seq", "oldest", []string{"audit", "log", "--from-seq", seq, "--until", until}},
		{"audit log by a rare identity", "release", []string{"audit", "log", "--identity", "release"}},
		{"audit log by a pattern", "release", []string{"audit", "log", "--identity", "rel*"}},
		{"audit log by a rare caller", "oldest", []string{"audit", "log", "--caller", oldest.Caller}},
		{"audit log, a busy identity's last 1,000", "blob-", append(last, "--identity", "system_id")},
		{"audit log, a busy caller's last 1,000", "blob-", append(last, "--caller", "busy")},
		{"audit log, the last seqs", "checkpoint", []string{"audit", "log", "--from-seq", fmt.Sprint(entries - 10)}},
	}
}

// appendCopies fills the chain, whose last entry is e, up to a size. Each copy has
// a subject, a digest and a signature of its own.
func (w *workspace) appendCopies(e audit.Entry, size int64) {
	f := testkit.Must(os.OpenFile(w.path(chainFile), os.O_WRONLY|os.O_APPEND, 0))
	defer f.Close()
	out, line := bufio.NewWriterSize(f, 1<<20), testkit.Must(e.Line())
	for e.Seq++; e.Seq < size; e.Seq++ {
		e.Prev, e.Time = fmt.Sprintf("%x", sha256.Sum256(line)), time.Now().UTC().Truncate(time.Microsecond)
		e.Subject, e.Caller = fmt.Sprint("blob-", e.Seq), "busy"
		e.SignatureSHA256 = audit.HashSignature(testkit.Must(hex.DecodeString(e.Prev + e.Prev)))
		e.PayloadSHA256, e.ArtefactSHA256 = e.Prev, e.Prev
		line = testkit.Must(e.Line())
		testkit.Must(fmt.Fprintf(out, "%s\n", line))
	}
	testkit.OK(w.t, out.Flush())
}

func benchLookUps(b *testing.B, table *results) {
	large, inLarge := oldestAndMany(b, 1_000_000)
	small, inSmall := oldestAndMany(b, 10_000)
	measure := func(store string) {
		for i, l := range inLarge {
			large.says(0, l.answer, l.args...)
			small.says(0, l.answer, inSmall[i].args...)
			ms := medians(15, large.timed("sealhost", l.args...), small.timed("sealhost", inSmall[i].args...))
			table.add(strings.Join([]string{l.name, "a million entries", store}, ", "), "10,000 entries", "ms", ms[0], ms[1], "<=", 2)
		}
	}
	measure("files")
	benchConsole(table, large, small)
	server := pgtest.Start(b)
	for _, w := range []*workspace{large, small} {
		w.useDatabase(server)
		w.run("store", "import")
	}
	measure("PostgreSQL")
}

func benchConsole(table *results, large, small *workspace) {
	open := func(w *workspace) func(page string) func() float64 {
		token, client := w.allowCaller(), &http.Client{Jar: testkit.Must(cookiejar.New(nil))}
		server := w.serve()
		w.t.Cleanup(server.kill)
		resp, err := client.PostForm(server.url+"/console/sign-in", url.Values{"token": {token}})
		testkit.OK(w.t, err)
		resp.Body.Close()
		origin := firstGroup(`"origin":"(.*?)"`, w.run("audit", "log", "--json", "--event", "genesis"))
		return func(page string) func() float64 {
			return func() float64 {
				start := time.Now()
				resp, err := client.Get(server.url + "/console/" + strings.ReplaceAll(page, "ORIGIN", origin))
				testkit.OK(w.t, err)
				defer resp.Body.Close()
				wantPhrases(w.t, string(testkit.Must(io.ReadAll(resp.Body))), `class="tag pass"`)
				return time.Since(start).Seconds() * 1000
			}
		}
	}
	inLarge, inSmall := open(large), open(small)
	for _, page := range []string{"", "record", "record?origin=ORIGIN&before=5000", "record?subject=oldest"} {
		ms := medians(31, inLarge(page), inSmall(page))
		table.add("/console/"+page+", a million entries", "10,000 entries", "ms", ms[0], ms[1], "<=", 2)
	}
}

// benchIdentities signs in workspaces all of whose identities have signed.
func benchIdentities(b *testing.B, table *results) {
	signAmong := func(identities int) func() float64 {
		w := newWorkspace(b)
		h := testkit.Must(host.New(host.Options{Root: w.dir, Program: w.tool("sealhost").Path}))
		defer h.Close()
		for i := range identities {
			testkit.Must(h.GenerateKey(b.Context(), fmt.Sprint("id-", i), host.KeyOptions{Usage: []interceptor.Purpose{interceptor.Blob}}))
		}
		for i := range identities {
			testkit.Must(h.SignBlob(b.Context(), fmt.Sprint("id-", i), "blob", strings.NewReader("text")))
		}
		w.write("blob", "text")
		return w.timed("sealhost", "sign-blob", "blob", "-i", "id-0")
	}
	ms := medians(51, signAmong(1000), signAmong(100))
	table.add("sign-blob, 1,000 identities", "100 identities", "ms", ms[0], ms[1], "<=", 1.2)
}
