//go:build unix && !linux

package rpc

import "syscall"

// processAttributes gives the plugin a process group that can be killed whole.
func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
