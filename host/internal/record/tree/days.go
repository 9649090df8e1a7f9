package tree

import "time"

// KindKey finds the entries with an event and an outcome, such as "sign.ok".
func KindKey(kind string) Key { return keyOf("K", kind) }

// DayKey finds the entries of a [Day].
func DayKey(day string) Key { return keyOf("D", day) }

// Day names what an entry is counted as: a day's signature, with the outcome ok, or its
// refusal. It is "" for any other, and for a checkpoint.
func Day(at time.Time, event, outcome, purpose string) string {
	if outcome == "refused" || (event == "sign" && outcome == "ok" && purpose != "checkpoint") {
		return at.UTC().Format(time.DateOnly) + outcome
	}
	return ""
}

// Count returns how many lines have each key, on the index's word alone.
func (v *View) Count(keys []Key) ([]int64, error) {
	counts := make([]int64, len(keys))
	for _, s := range v.all() {
		postings := v.reader.list(s)
		for i, key := range keys {
			first, err := postings.search(posting{key, 0})
			if err != nil {
				return nil, err
			}
			end, err := postings.search(posting{key, none})
			if err != nil {
				return nil, err
			}
			counts[i] += int64(end - first)
		}
	}
	return counts, nil
}
