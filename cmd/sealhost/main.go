// Sealhost signs with keys that stay in an HSM, a KMS or a PEM file, records
// every signature in an audit chain, and issues and checks certificates and
// receipts for AI agents. Run "sealhost help" for its commands.
package main

import "github.com/sealhost/sealhost/host/cli"

// version is set by the linker for a release.
var version string

func main() { cli.Main(version) }
