// Package cli is the program sealhost.
package cli

import "github.com/sealhost/sealhost/host/internal/command"

// Main runs the command that the arguments name, and exits. If version is empty, it is
// taken from the build.
func Main(version string) { command.Main(version) }

// GPG is like Main for the program gpg-sealhost.
func GPG(version string) { command.GPG(version) }
