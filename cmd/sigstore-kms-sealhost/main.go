// Sigstore-kms-sealhost lets cosign sign through sealhost, with
// --key sealhost://ID. Cosign finds it on PATH and runs it once for each call:
// the arguments are the protocol's version and a request in JSON, the message is
// on standard input, and the answer goes to standard output. Standard error is
// cosign's own, so the host's warnings reach the person.
//
// Its settings come from the same variables as those of sealhost, which must be
// in the same folder.
package main

import "github.com/sealhost/sealhost/host/cli/cosign"

func main() { cosign.Main() }
