package mirror_test

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func requiredSite(t *testing.T) *hosttest.Site {
	return hosttest.NewSite(t, &config.Mirror{Required: true})
}

func readCopy(t *testing.T, p *hosttest.Process, origin string) ([]byte, error) {
	copies, _, err := p.Mirror.List(t.Context())
	testkit.OK(t, err)
	lines := mirror.Find(copies, origin).Open(t.Context())
	defer lines.Close()
	return io.ReadAll(lines)
}

func wantLevel(t *testing.T, site *hosttest.Site, p *hosttest.Process) {
	t.Helper()
	got, err := readCopy(t, p, site.Entries()[0].Origin)
	testkit.OK(t, err)
	if !bytes.Equal(got, site.Read(hosttest.ChainFile)) {
		t.Fatal("the copy differs from the chain")
	}
}

func TestProcessesUploadWithoutALock(t *testing.T) {
	site := requiredSite(t)
	first := site.StartWithKeys()
	var wg sync.WaitGroup
	for _, p := range []*hosttest.Process{first, site.Start(), site.Start()} {
		for range 20 {
			wg.Go(func() {
				if _, err := p.TrySign(); err != nil {
					t.Error(err)
				}
			})
		}
	}
	wg.Wait()
	wantLevel(t, site, first)
}

func TestCatchesUpAfterFailuresAndALostCursor(t *testing.T) {
	site := requiredSite(t)
	p := site.StartWithKeys()
	for _, applies := range []bool{false, true} {
		p.Sign(1)
		origin := site.Entries()[0].Origin
		before := p.Mirror.Sent(t.Context(), origin)
		site.Bucket.Fail(applies)
		_, err := p.TrySign()
		hosttest.WantError(t, err, interceptor.Unavailable, "is withheld")
		if sent := p.Mirror.Sent(t.Context(), origin); sent != before {
			t.Fatalf("%d lines count as mirrored after a failure, and %d before", sent, before)
		}
		if entries := site.Entries(); entries[len(entries)-1].Withheld != before {
			t.Fatalf("the last entry does not say that entry %d was withheld", before)
		}
		site.Bucket.Mend()
		p.Sign(1)
		wantLevel(t, site, p)
	}
	p.Close()
	site.Remove("audit/mirror.json")
	p = site.Start()
	p.Sign(1)
	wantLevel(t, site, p)
}

func TestGapsAndDisagreementsAreNamed(t *testing.T) {
	site := requiredSite(t)
	p := site.StartWithKeys()
	p.Sign(3) // the segments are 0-5, 5-6 and 6-7
	origin := site.Entries()[0].Origin
	name := func(first, end int) string { return fmt.Sprintf("%s/entries/%020d-%020d.jsonl", origin, first, end) }
	lines := slices.Collect(bytes.Lines(site.Read(hosttest.ChainFile)))
	forged := bytes.Replace(slices.Concat(lines[5:7]...), []byte(`"subject":"blob"`), []byte(`"subject":"other"`), 1)
	testkit.OK(t, site.Bucket.Put(t.Context(), &interceptor.PutRequest{Name: name(5, 7), Data: forged}))
	_, err := readCopy(t, p, origin)
	hosttest.WantError(t, err, interceptor.Denied, "disagree on line 6")

	site.Bucket.Lose(name(5, 7))
	site.Bucket.Lose(name(5, 6))
	_, err = readCopy(t, p, origin)
	hosttest.WantError(t, err, interceptor.Denied, "lines 6 to 6 are missing")
}

func TestLostLinesAreReportedAndSentAgain(t *testing.T) {
	site := requiredSite(t)
	p := site.StartWithKeys()
	p.Sign(3)
	names := site.Bucket.Names()
	site.Bucket.Lose(names[len(names)-1])
	hosttest.WantPhrase(t, p.Findings(doctor.Fail), "mirror: it has lost lines: it took 7, and now has 6")
	hosttest.WantPhrase(t, p.Audit().Faults, "it has lost lines")
	testkit.Must(p.Mirror.Level(t.Context()))
	wantLevel(t, site, p)
	p.WantAuditOK()
}

func TestAnOptionalMirrorThatIsDownOnlyLags(t *testing.T) {
	site := hosttest.NewSite(t, &config.Mirror{})
	site.Bucket.Fail(false)
	p := site.StartWithKeys()
	p.Sign(2)
	checkpoint := p.Checkpoint()
	if lag := testkit.Must(p.Mirror.Lag(t.Context())); lag != 7 {
		t.Errorf("the lag is %d, want all 7 lines", lag)
	}
	site.Bucket.Mend()
	p.Close()

	p = site.Start()
	wantLevel(t, site, p)
	isCheckpoint := func(name string) bool { return strings.HasPrefix(name, checkpoint.Origin+"/checkpoints/") }
	if !slices.ContainsFunc(site.Bucket.Names(), isCheckpoint) {
		t.Error("the checkpoint was not sent")
	}
}
