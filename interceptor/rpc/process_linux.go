package rpc

import "syscall"

// processAttributes gives the plugin a process group that can be killed whole,
// and has the kernel end it with the host even if it ignores its lifeline.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
