package rpc

import (
	"os"
	"syscall"
)

// processAttributes keeps the console's Ctrl-C from reaching the plugin.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func killGroup(p *os.Process) { _ = p.Kill() }
