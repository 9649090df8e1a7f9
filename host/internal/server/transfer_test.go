package server

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// stall sends the start of a request, and then neither sends nor reads.
func (r *rig) stall(request string) net.Conn {
	conn := testkit.Must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
	r.t.Cleanup(func() { conn.Close() })
	testkit.OK(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	testkit.Must(io.WriteString(conn, request))
	return conn
}

func (b *transferBudget) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.active)
}

// waiting counts the transfers that are in the middle of a chunk.
func (b *transferBudget) waiting() (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for t := range b.active {
		if !t.waitingSince.IsZero() {
			n++
		}
	}
	return n
}

func TestUnreadAnswersHoldUpNobody(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	// The stalled body of each request keeps the server from writing anything.
	const stalledGet = "GET %s HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n"
	stored := `{"padding": "` + strings.Repeat("x", transferChunk) + `"}`
	testkit.WriteFile(t, filepath.Join(r.root, "runs", "large", "run_manifest.json"), stored)
	readers := 2 * cap(r.load.downloading.working)
	for range readers {
		r.stall(fmt.Sprintf(stalledGet, "/v1/certificates/large"))
		r.stall(fmt.Sprintf(stalledGet, "/metrics"))
	}
	eventually(t, "the stalled answers", func() bool { return r.load.publicAnswers.count() == readers })
	r.want(200, "", "GET /v1/certificates/r")
	eventually(t, "metrics", func() bool { return r.ask("", "GET /metrics").status == 200 })
	if stalled := r.load.publicAnswers.count(); stalled != readers {
		t.Errorf("only %d of %d clients were still stalled", stalled, readers)
	}
}

func TestUnreadAnswersAreCutOffWhenTheirMemoryIsNeeded(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	// More than the sockets' buffers take, and a quarter of the budget.
	stored := `{"padding": "` + strings.Repeat("x", answerBudget/minTransfers) + `"}`
	testkit.WriteFile(t, filepath.Join(r.root, "runs", "large", "run_manifest.json"), stored)
	for range minTransfers {
		r.stall("GET /v1/certificates/large HTTP/1.1\r\nHost: x\r\n\r\n")
	}
	eventually(t, "a full budget", func() bool { return r.load.publicAnswers.count() == minTransfers })
	resp, err := r.client.Get(r.url + "/v1/certificates/large")
	testkit.OK(t, err)
	defer resp.Body.Close()
	if size := testkit.Must(io.Copy(io.Discard, resp.Body)); size != int64(len(stored)) {
		t.Errorf("got %d bytes of %d, with the status %d", size, len(stored), resp.StatusCode)
	}
	eventually(t, "the end of one stalled answer", func() bool { return r.load.publicAnswers.count() == minTransfers-1 })
}

func TestStalledBodiesHoldUpNobody(t *testing.T) {
	const post = "POST /v1/sign HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer admin\r\n"
	start := strings.Repeat(" ", 2*smallBody)
	for name, rest := range map[string]string{
		"chunked":       "Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + start,
		"with a length": fmt.Sprintf("Content-Length: %d\r\n\r\n%s", defaultMaxBodyBytes, start),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "")
			first := r.stall(post + rest)
			eventually(t, "the first upload", func() bool { return r.load.uploads.waiting() == 1 })
			const fit = uploadBudget / defaultMaxBodyBytes
			for range fit - 1 {
				r.stall(post + rest)
			}
			eventually(t, "a full budget", func() bool { return r.load.uploads.count() == fit })
			r.want(200, "admin",
				`POST /v1/sign {"identity": "org-blobs", "data": "`+strings.Repeat("A", 2*transferChunk)+`"}`)

			resp := testkit.Must(http.ReadResponse(bufio.NewReader(first), nil)) //nolint:bodyclose // closed with the connection
			if resp.StatusCode != http.StatusServiceUnavailable {
				t.Errorf("the slowest client got %s", resp.Status)
			}
		})
	}
}

func TestTransfersThatKeepMovingAreNotCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = time.Second
		budget := newTransferBudget(minTransfers, patience)
		for range minTransfers {
			moving := testkit.Must(budget.begin(t.Context(), 1, func() { t.Error("a transfer was cut off") }))
			go func() {
				defer moving.end()
				for start := time.Now(); time.Since(start) < queueTimeout+patience; {
					_ = moving.move(func() error {
						time.Sleep(patience / 2)
						return nil
					})
				}
			}()
		}
		if _, err := budget.begin(t.Context(), 1, nil); !errors.Is(err, errBusy) {
			t.Errorf("with a full budget, got %v", err)
		}
		testkit.Must(budget.begin(t.Context(), 1, nil)).end()
		time.Sleep(queueTimeout)
		if budget.count() != 0 {
			t.Errorf("%d transfers are left", budget.count())
		}
	})
}
