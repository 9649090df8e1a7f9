package journal

import (
	"crypto/sha256"
	"encoding/hex"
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

// MaxNote is the size of the largest checkpoint. C2SP's signed-note asks for room
// for 16 signatures of 5 kB each, which are a third longer in base64.
const MaxNote = 128 << 10
