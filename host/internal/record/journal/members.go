package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
)

// MaxApprovalLife is the longest that a request for approval can last.
const MaxApprovalLife = 30 * 24 * time.Hour

// DigestPayloads returns the payload_sha256 that an entry has if the plugin was
// sent a digest, for each of the hex digests that is not empty.
func DigestPayloads(digests ...string) (sums []string) {
	for _, text := range digests {
		if digest, err := hex.DecodeString(text); err == nil && text != "" {
			sum := sha256.Sum256(digest)
			sums = append(sums, hex.EncodeToString(sum[:]))
		}
	}
	return sums
}

// MaxDigestsIn is how many digests fit a subject.
const MaxDigestsIn = 14

// DigestsIn returns the hex of each "sha256:HEX" in a subject, as an image's has one.
func DigestsIn(subject string) (digests []string) {
	for len(digests) < MaxDigestsIn {
		var found bool
		if _, subject, found = strings.Cut(subject, "sha256:"); !found {
			break
		}
		if rest := strings.TrimLeft(subject, "0123456789abcdef"); len(subject)-len(rest) == 2*sha256.Size {
			digests = append(digests, subject[:2*sha256.Size])
		}
	}
	return digests
}

// MaxNote is the size of the largest checkpoint. C2SP's signed-note asks for room
// for 16 signatures of 5 kB each, which are a third longer in base64.
const MaxNote = 128 << 10
