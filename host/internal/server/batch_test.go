package server

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/semaphore"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const goodItem = `{"data": "aGk="}`

func signBatchOf(items ...string) string {
	return `POST /v1/sign-batch {"identity": "org-blobs", "items": [` + strings.Join(items, ",") + `]}`
}

func (r *rig) signBatch(token string, items ...string) (answers []api.ItemAnswer, statuses []int) {
	var batch api.BatchAnswer
	testkit.OK(r.t, json.Unmarshal([]byte(r.want(200, token, signBatchOf(items...)).body), &batch))
	for _, item := range batch.Items {
		statuses = append(statuses, item.Status)
	}
	return batch.Items, statuses
}

func TestAnItemFaresAsIfAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	items := []string{
		`{"identity": "org-blobs", "data": "aGk=", "subject": "first"}`,
		`{"identity": "other", "data": ""}`,
		`{"identity": "org-none", "data": ""}`,
		`{"identity": "org-audit", "data": "", "purpose": "checkpoint"}`,
		`{"identity": "org-key", "data": ""}`,
		`{"identity": "org-blobs", "data": "not base64"}`,
		`{"identity": "org-blobs", "data": "", "typo": 1}`,
		`{"identity": "org-blobs", "data": "", "key_id": "` + strings.Repeat("0", 64) + `"}`,
		`7`,
		`{"identity": "org-blobs", "data": "bGFzdA==", "metadata": {"a": "b"}}`,
	}
	since := func(seq int) (entries []string) {
		for _, e := range r.chain()[seq:] {
			entries = append(entries, fmt.Sprint(e.Identity, e.Outcome, e.Error, e.Subject, e.Metadata, e.Caller, e.PayloadSHA256, e.SignatureSHA256))
		}
		return slices.Sorted(slices.Values(entries))
	}
	r.want(200, "admin", signBlob) // which follows the entry of the configuration
	start := len(r.chain())
	var alone []answer
	for _, item := range items {
		alone = append(alone, r.ask("admin", "POST /v1/sign "+item))
	}
	want, start := since(start), len(r.chain())
	answers, _ := r.signBatch("admin", items...)
	for i, got := range answers {
		if got.Status != alone[i].status || (got.Error != nil && got.Error.Error != alone[i].member("error")) {
			t.Errorf("%s: got %d %v, and alone %d %s", items[i], got.Status, got.Error, alone[i].status, alone[i].body)
		} else if got.Status == 200 && r.chain()[got.AuditSeq].SignatureSHA256 != audit.HashSignature(got.Bytes) {
			t.Errorf("%s: entry %d is another's", items[i], got.AuditSeq)
		}
	}
	if got := since(start); len(answers) != len(items) || !slices.Equal(got, want) {
		t.Errorf("the batch left\n%q\nand single requests\n%q", got, want)
	}
}

func TestTheLimitsOfABatch(t *testing.T) {
	t.Parallel()
	r := newRig(t, tokenCaller("slow", `"org-*"`, `"sign"`)+"rate = 0.001\nburst = 3\n"+tokenCaller("auditor", `"org-*"`, `"audit"`))
	r.want(200, "admin", signBlob)
	before := len(r.chain())
	r.want(400, "admin", signBatchOf())
	r.want(400, "admin", signBatchOf(slices.Repeat([]string{goodItem}, api.MaxBatch+1)...))
	r.want(401, "", signBatchOf(goodItem))
	if len(r.chain()) != before {
		t.Error("a batch that was refused whole left entries")
	}
	r.want(403, "auditor", signBatchOf(goodItem))
	if _, got := r.signBatch("slow", slices.Repeat([]string{goodItem}, 5)...); !slices.Equal(got, []int{200, 200, 200, 429, 429}) {
		t.Errorf("with a burst of 3: %d", got)
	}
	r.want(429, "slow", signBlob)
}

func TestBatchesLeaveRoomForSingleRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_in_flight = 16")
	var batches sync.WaitGroup
	for range 3 {
		batches.Go(func() {
			if _, got := r.signBatch("admin", slices.Repeat([]string{goodItem}, 200)...); slices.Max(got) != 200 {
				t.Errorf("got %d", got)
			}
		})
	}
	for range 30 {
		r.want(200, "admin", signBlob)
	}
	batches.Wait()
}

func TestBatchesHoldNoMemoryOfSingleRequests(t *testing.T) {
	t.Parallel()
	r, large := newRig(t, ""), `{"identity": "org-blobs", "data": "`+strings.Repeat("A", 100_000)+`"}`
	for request, others := range map[string]*semaphore.Weighted{signBatchOf(large): r.load.bodies, "POST /v1/sign " + large: r.load.batches} {
		testkit.OK(t, others.Acquire(t.Context(), bodyBudget))
		r.want(200, "admin", request)
		others.Release(bodyBudget)
	}
}
