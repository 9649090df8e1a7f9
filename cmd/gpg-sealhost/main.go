// Gpg-sealhost stands in for gpg where a tool runs gpg to sign: rpmsign, git, debsign or
// Maven. It hands verifying to the real gpg.
//
// Its settings come from the same variables as those of sealhost, which must be
// in the same folder.
package main

import "github.com/sealhost/sealhost/host/cli"

// version is set by the build.
var version string

func main() { cli.GPG(version) }
