package sheet

import (
	"bytes"
	"encoding/csv"
	"slices"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestNoCellIsAFormula(t *testing.T) {
	for subject, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", " =1": "' =1", "＝1": "'＝1", "\t=1": `\t=1`, "a\r\n=1": `a\r\n=1`,
		"a;=1": "a;'=1", `é, "b" - c`: `é, "b" - c`,
	} {
		var file bytes.Buffer
		rows := NewCSV(&file)
		rows.Add("origin", &audit.Entry{Event: audit.EventSign, Subject: subject})
		testkit.OK(t, rows.Flush())
		read := testkit.Must(csv.NewReader(&file).ReadAll())
		if got := read[1][slices.Index(read[0], "subject")]; got != want {
			t.Errorf("%q became %q", subject, got)
		}
	}
}
