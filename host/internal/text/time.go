package text

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// TypedTime reads a time as people type it: RFC 3339, in UTC if it has no zone, or only its
// date, or Unix seconds.
func TypedTime(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	// Fewer digits are more likely a date without its dashes.
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil && len(text) >= 9 {
		return time.Unix(int64(seconds), 0).UTC(), nil
	}
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly,
	} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("write it like 2027-01-31 or 2027-01-31T12:00:00Z")
}
