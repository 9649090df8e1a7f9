package sshagent

import (
	"net"
	"os"
)

var forwarded = []os.Signal{os.Interrupt}

// fromKeyboard is always true, since a console interrupts all of its processes.
func fromKeyboard(os.Signal) bool { return true }

// listenPrivately relies on the access list of the socket's folder.
func listenPrivately(path string) (net.Listener, error) { return net.Listen("unix", path) }
