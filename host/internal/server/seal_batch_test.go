package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func nthDigest(n int) string { return fmt.Sprintf("sha256:%064x", n+1) }

func batchOf(n int) string {
	digests := make([]string, n)
	for i := range digests {
		digests[i] = `"` + nthDigest(i) + `"`
	}
	return `POST /v1/psi/seal-batch {"digests": [` + strings.Join(digests, ",") + `]}`
}

func (r *rig) sealBatch(token string, n int) []psi.Sealed {
	var answer struct {
		Sealed []psi.Sealed `json:"sealed"`
	}
	testkit.OK(r.t, json.Unmarshal([]byte(r.want(200, token, batchOf(n)).body), &answer))
	return answer.Sealed
}

func TestSealBatchKeepsTheOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.want(400, "admin", batchOf(0))
	r.want(400, "admin", batchOf(psi.MaxBatch+1))
	r.want(400, "admin", strings.Replace(batchOf(3), nthDigest(2), "a record", 1))
	all, anchor := r.sealBatch("admin", 300), testkit.Must(r.cli.TrustAnchor(t.Context()))
	if len(all) < firstStep { // how many more depends on the machine's pace
		t.Fatalf("%d receipts", len(all))
	}
	for i, sealed := range all {
		testkit.OK(t, anchor.Check(sealed.Receipt))
		testkit.OK(t, sealed.Proof.Check(sealed.Receipt))
		if got := sealed.Proof.Leaf.Digest(); got != nthDigest(i) {
			t.Errorf("receipt %d is for %s", i, got)
		}
		if got := sealed.Receipt.SequenceNumber; got != int64(i+1) {
			t.Errorf("receipt %d has the number %d", i, got)
		}
	}
}

func TestSealBatchCountsEachDigestAgainstTheRate(t *testing.T) {
	t.Parallel()
	r := newRig(t, tokenCaller("slow", `"*"`, `"seal"`)+"rate = 0.01\nburst = 5\n")
	if got := len(r.sealBatch("slow", 2)); got != 2 {
		t.Errorf("%d receipts within the burst, want 2", got)
	}
	if got := len(r.sealBatch("slow", 100)); got != 3 {
		t.Errorf("%d receipts for the rest of the burst, want 3", got)
	}
	r.want(429, "slow", batchOf(1))
}

func TestSealBatchLeavesRoomForSigning(t *testing.T) {
	t.Parallel()
	if got := len(newRig(t, "max_in_flight = 8\n").sealBatch("admin", 100)); got != 4 {
		t.Errorf("%d receipts, want half of max_in_flight", got)
	}
}
