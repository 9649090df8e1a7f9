package mcp

import (
	"os"
	"syscall"
)

// The server gets these from the console that it shares with the proxy.
var passedSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}
