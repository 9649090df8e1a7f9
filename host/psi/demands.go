package psi

import (
	"fmt"
	"iter"
	"slices"
	"time"
)

// findEarliest gives each covered record the first receipt that covered it. That
// may be a later record's: a record existed once one that follows from it did.
func (v *run) findEarliest() {
	byTime := make([]int, len(v.seals))
	for s := range byTime {
		byTime[s] = s
	}
	slices.SortStableFunc(byTime, func(a, b int) int { return v.seals[a].issued.Compare(v.seals[b].issued) })
	for _, s := range byTime {
		i := v.seals[s].action
		for ok := i >= 0; ok && v.actions[i].earliest < 0; i, ok = v.index[v.actions[i].prev] {
			v.actions[i].earliest = s
			v.LastSealed = v.seals[s].issued.UTC()
		}
		if v.FirstSealed.IsZero() {
			v.FirstSealed = v.LastSealed
		}
	}
}

// sealedAt returns when a record was first sealed, or zero.
func (v *run) sealedAt(i int) time.Time {
	if s := v.actions[i].earliest; s >= 0 {
		return v.seals[s].issued.UTC()
	}
	return time.Time{}
}

// checkDemands checks what the options ask for, and warns of unusual records.
func (v *run) checkDemands(opts VerifyOptions) {
	last := len(v.actions) - 1
	endsClosing := v.Chained && v.actions[last].kind == closing
	v.Closed = endsClosing && v.actions[last].covered
	switch {
	case !opts.RequireClosed || v.Closed:
	case endsClosing:
		v.reportRecord(notClosed, last, "the closing record, %s, is not sealed", v.name(last))
	default:
		v.reportRecord(notClosed, last,
			"the run ends with %s and no closing record: its end was cut, or its recorder did not finish", v.name(last))
	}
	if !opts.SealedBefore.IsZero() {
		for first, names := range v.stretches(func(i int) bool { return v.sealedAt(i).After(opts.SealedBefore) }) {
			v.reportRecord(sealedLate, first, "no receipt from %s or before covers %s; the first is from %s",
				opts.SealedBefore.UTC().Format(time.RFC3339Nano), names, v.sealedAt(first).Format(timeLayout))
		}
	}
	if opts.RequireSalt {
		for first, names := range v.stretches(func(i int) bool { return !v.actions[i].salted }) {
			v.reportRecord(notSalted, first, "there is no salt in %s", names)
		}
	}
	v.warnOf(func(i int) bool { return v.actions[i].rounded },
		"have a decimal that is rounded in the digest, so its last digits are not covered")
	v.Markers = v.warnOf(func(i int) bool { return v.actions[i].kind == marker },
		"are markers, which hold text that was no valid record")
	v.warnOf(func(i int) bool { return i < last && v.actions[i].kind == closing },
		"closed the run before it went on; only a final digest shows a cut back to one of them")
}

// warnOf counts the records that match, and warns if there are any.
func (v *run) warnOf(matches func(int) bool, what string) (count int) {
	first := 0
	for i := range slices.Backward(v.actions) {
		if matches(i) {
			first, count = i, count+1
		}
	}
	if count > 0 {
		v.Warnings = append(v.Warnings, fmt.Sprintf("%d record(s) %s; the first is %s", count, what, v.name(first)))
	}
	return count
}

// stretches yields the start of each row of records that match, and words for the row.
func (v *run) stretches(matches func(int) bool) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i := 0; i < len(v.actions); i++ {
			if !matches(i) {
				continue
			}
			first, names := i, v.name(i)
			for i+1 < len(v.actions) && matches(i+1) {
				i++
			}
			if i > first {
				names += " to " + v.name(i)
			}
			if !yield(first, names) {
				return
			}
		}
	}
}
