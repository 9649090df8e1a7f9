// Command mldsa does the arithmetic for mldsa.c: mldsa SET ID [MESSAGE_FILE] prints the
// public key, or a signature. A key's seed is the hash of its ID, so it is no secret.
package main

import (
	"crypto/sha256"
	"os"

	"github.com/cloudflare/circl/sign/schemes"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func main() {
	scheme, seed := schemes.ByName(map[string]string{"2": "ML-DSA-65", "3": "ML-DSA-87"}[os.Args[1]]), sha256.Sum256([]byte(os.Args[2]))
	public, private := scheme.DeriveKey(seed[:])
	out := testkit.Must(public.MarshalBinary())
	if len(os.Args) > 3 {
		out = scheme.Sign(private, testkit.Must(os.ReadFile(os.Args[3])), nil)
	}
	testkit.Must(os.Stdout.Write(out))
}
