//go:build !linux

package mcp

import "syscall"

func serverAttributes() *syscall.SysProcAttr { return nil }
