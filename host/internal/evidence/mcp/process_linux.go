package mcp

import "syscall"

// serverAttributes passes on the one signal that the proxy cannot catch.
func serverAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
