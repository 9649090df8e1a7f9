package recorder

import (
	"os"
	"testing"

	"github.com/sealhost/sealhost/host/internal/evidence/psitest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestARunThatLostARecordIsNotClosed(t *testing.T) {
	r := testkit.Must(New(t.TempDir(), psitest.New(t, false), Options{}))
	first := testkit.Must(r.Record(Action{Event: "e", Name: "kept"}))
	writable, readOnly := r.records, testkit.Must(os.Open(r.records.Name()))
	defer readOnly.Close()
	r.records = readOnly
	if _, err := r.Record(Action{Event: "e", Name: "lost"}); err == nil {
		t.Fatal("a read-only file took a record")
	}
	r.records = writable
	summary, err := r.Close(t.Context())
	testkit.ErrorHas(t, err, "no closing record")
	if summary.Final != first {
		t.Error("a record follows the one that was lost")
	}
}
