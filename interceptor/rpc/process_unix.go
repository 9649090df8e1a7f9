//go:build unix

package rpc

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func killGroup(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }

func writable(dir string) bool { return unix.Access(dir+"/.", unix.W_OK|unix.X_OK) == nil }
