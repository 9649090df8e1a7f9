package psi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/interceptor"
)

// Receipts are checked on all cores, a batch at a time.
const (
	batchReceipts = 256
	batchBytes    = 4 << 20
)

// VerifyOptions are what a verifier knows or demands beyond the three files.
type VerifyOptions struct {
	// Final, unless it is zero, is the digest that the run must end with. Only that
	// or a closing record shows an end that was cut from both files alike.
	Final Hash
	// RequireHybrid refuses a receipt that has no ML-DSA signature.
	RequireHybrid bool
	// RequireClosed refuses a run that does not end with a sealed closing record.
	RequireClosed bool
	// RequireSalt refuses a record that has no salt.
	RequireSalt bool
	// SealedBefore, unless it is zero, refuses a record that was first sealed later.
	SealedBefore time.Time
	// Timeline keeps an excerpt of each record for [Report.WriteHTML].
	Timeline bool
}

// An action is what is kept of a record.
type action struct {
	digest, prev    Hash
	line            int
	seal            int  // its own receipt, or -1
	covered         bool // by that, or by the receipt of a record that follows from it
	blamed          bool // a problem names it already
	earliest        int  // the first receipt to cover it, or -1
	salted, rounded bool
	kind            kind
}

// A seal is what is kept of a valid receipt.
type seal struct {
	digest, prev Hash
	line, ledger int
	sequence     int64
	issued       time.Time
	action       int // the record that it accounts for, or -1
}

// A run is the evidence being verified.
type run struct {
	*Report
	actions []action
	index   map[Hash]int // the first action with each digest
	seals   []seal       // in ledger order
}

// Verify checks that records holds one run, whole and in order, and that valid
// receipts cover all of it. It reads each file once and keeps only digests.
// Evidence that fails is in the report; an error means that a file could not be
// read.
func Verify(records, receipts io.Reader, anchor *TrustAnchor, opts VerifyOptions) (*Report, error) {
	v := &run{Report: &Report{Issuer: anchor.Issuer}, index: map[Hash]int{}}
	if opts.Timeline {
		v.timeline = &timeline{run: v, opts: opts}
	}
	name, err := "records", v.readRecords(records)
	if err == nil {
		name, err = "receipts", v.readReceipts(receipts, anchor, opts)
	}
	if interceptor.KindOf(err) == interceptor.Invalid {
		v.add(Problem{Reason: malformed, Message: fmt.Sprintf("the %s file: %v", name, err)})
		return v.Report, nil
	} else if err != nil {
		return nil, err
	}
	v.checkLedgers()
	v.checkRun()
	v.checkDemands(opts)
	v.checkEnd(opts)
	v.OK = len(v.Problems) == 0
	return v.Report, nil
}

func (v *run) readRecords(r io.Reader) error {
	for record, err := range records(r, true) {
		if err != nil {
			return err
		}
		if _, seen := v.index[record.Digest]; !seen {
			v.index[record.Digest] = len(v.actions)
		}
		v.actions = append(v.actions, action{
			digest: record.Digest, prev: record.Prev, line: record.Line, seal: -1, earliest: -1,
			salted: record.salted, rounded: record.Rounded, kind: record.readNote().Kind,
		})
		if v.timeline != nil {
			v.timeline.add(record)
		}
		v.Records++
		v.Chained = v.Chained || record.Prev != Hash{}
	}
	if v.Records == 0 {
		return interceptor.Errorf(interceptor.Invalid, "it has no records")
	}
	v.Chained = v.Chained || v.Records == 1
	return nil
}

// A candidate is a line of the receipts file on its way to a verdict.
type candidate struct {
	line int
	text []byte
	Sealed
	err error
}

func (v *run) readReceipts(r io.Reader, anchor *TrustAnchor, opts VerifyOptions) error {
	s, ledgers := newStream(r), map[[2]string]int{}
	for {
		batch, err := readBatch(s)
		var wg sync.WaitGroup
		for worker, workers := 0, runtime.GOMAXPROCS(0); worker < workers; worker++ {
			wg.Go(func() {
				for i := worker; i < len(batch); i += workers {
					batch[i].err = batch[i].check(anchor, opts)
				}
			})
		}
		wg.Wait()
		for i := range batch {
			v.admit(&batch[i], ledgers)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func readBatch(s *stream) (batch []candidate, err error) {
	for size := 0; len(batch) < batchReceipts && size < batchBytes; {
		value, line, err := s.next()
		if err != nil {
			return batch, err
		}
		batch, size = append(batch, candidate{line: line, text: value.Clone()}), size+len(value)
	}
	return batch, nil
}

func (c *candidate) check(anchor *TrustAnchor, opts VerifyOptions) error {
	canonical, err := canonicalize(c.text, nil)
	if err == nil {
		err = json.Unmarshal(canonical, &c.Sealed)
	}
	if err != nil {
		return describeJSONError(err)
	}
	if c.Receipt == nil {
		return errors.New(`it is not an object with "receipt" and "proof"`)
	}
	if err := anchor.Check(c.Receipt); err != nil {
		return err
	}
	if opts.RequireHybrid && c.Receipt.PQSignature == "" {
		return failed(notHybrid, "it has no ML-DSA-65 signature")
	}
	return c.Proof.Check(c.Receipt)
}

func (v *run) admit(c *candidate, ledgers map[[2]string]int) {
	v.Receipts++
	s := seal{line: c.line, action: -1}
	if c.err != nil {
		p := Problem{
			Reason: malformed, ReceiptLine: c.line, Message: fmt.Sprintf("the receipt on line %d: %v", c.line, c.err),
		}
		if cause, ok := errors.AsType[*Problem](c.err); ok {
			p.Reason = cause.Reason
		}
		if c.Receipt != nil && s.digest.UnmarshalText([]byte(c.Receipt.DecisionHash)) == nil {
			if i, ok := v.index[s.digest]; ok {
				p.Record, p.Line = i+1, v.actions[i].line
				p.Message = fmt.Sprintf("the receipt on line %d, for %s: %v", c.line, v.name(i), c.err)
			}
		}
		v.add(p)
		return
	}
	if c.Receipt.PQSignature != "" {
		v.Hybrid++
	}
	ledger := [2]string{c.Receipt.LedgerID}
	if c.Receipt.LedgerID == "" {
		ledger[1] = c.Receipt.KeyID
	}
	if _, seen := ledgers[ledger]; !seen {
		ledgers[ledger] = len(ledgers)
	}
	_ = s.prev.UnmarshalText([]byte(c.Receipt.PrevHash))       // the anchor has checked it
	s.issued, _ = time.Parse(time.RFC3339, c.Receipt.IssuedAt) // and this
	s.digest, s.ledger, s.sequence = c.Proof.Leaf, ledgers[ledger], c.Receipt.SequenceNumber
	v.seals = append(v.seals, s)
}

// checkLedgers sorts the receipts, drops copies, and finds those that no one
// ledger could have given.
func (v *run) checkLedgers() {
	slices.SortStableFunc(v.seals, func(a, b seal) int {
		return cmp.Or(cmp.Compare(a.ledger, b.ledger), cmp.Compare(a.sequence, b.sequence))
	})
	v.seals = slices.CompactFunc(v.seals, func(a, b seal) bool {
		return a.ledger == b.ledger && a.sequence == b.sequence && a.digest == b.digest
	})
	for i := 1; i < len(v.seals); i++ {
		a, b := v.seals[i-1], v.seals[i]
		if a.ledger == b.ledger && (a.sequence == b.sequence || (a.sequence+1 == b.sequence && b.prev != a.digest)) {
			v.add(Problem{Reason: ledgerConflict, ReceiptLine: b.line, Message: fmt.Sprintf(
				"the receipts on lines %d and %d disagree on which digest the issuer gave the number %d",
				a.line, b.line, a.sequence)})
		}
	}
}

func (v *run) checkEnd(opts VerifyOptions) {
	final, last := opts.Final, len(v.actions)-1
	v.FinalDigest = v.actions[last].digest.Digest()
	if !v.Chained {
		v.Warnings = append(v.Warnings,
			"the records are not chained, so one that was left out together with its receipt cannot be seen")
	}
	at, found := v.index[final]
	v.EndShown = final == v.actions[last].digest || (final == Hash{} && v.Closed)
	switch {
	case v.EndShown, final == Hash{} && opts.RequireClosed:
	case final == Hash{}:
		v.Warnings = append(v.Warnings, "with no closing record and no final digest, "+
			"the end of the records is not shown: a cut from both files cannot be seen")
	case found:
		v.reportRecord(finalMismatch, at, "%s has the final digest, but the file goes on to %s",
			v.name(at), v.name(last))
	default:
		v.reportRecord(finalMismatch, last,
			"the file ends with %s, which does not have the final digest: the end was cut or altered", v.name(last))
	}
}

func (v *run) name(i int) string { return fmt.Sprintf("record %d (line %d)", i+1, v.actions[i].line) }

func (v *run) reportRecord(reason Reason, i int, format string, args ...any) {
	v.add(Problem{Reason: reason, Record: i + 1, Line: v.actions[i].line, Message: fmt.Sprintf(format, args...)})
}
