// Package cosign is the program that cosign runs. It is apart from package cli, so that
// neither links what only the other needs.
package cosign

import "github.com/sealhost/sealhost/host/internal/command/cosign"

// Main answers the call that the arguments hold, and exits.
func Main() { cosign.Main() }
