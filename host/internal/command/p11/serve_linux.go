package p11

import (
	"context"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const controlFD = 3

var errByHand = invalid("only libsealhost.so runs this command")

// Serve answers the module until it closes its socket, or ctx ends. No request is
// worked on afterwards.
func (h *Helper) Serve(ctx context.Context) error {
	// The descriptor itself stays open to the end, which is how the module learns of that.
	fd, err := unix.FcntlInt(controlFD, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return errByHand
	}
	copied := os.NewFile(uintptr(fd), "the module's socket")
	conn, err := net.FileConn(copied)
	copied.Close()
	control, ok := conn.(*net.UnixConn)
	if err != nil || !ok {
		return errByHand
	}
	syscall.CloseOnExec(controlFD)
	closeInherited()

	ctx, cancel := context.WithCancel(ctx)
	defer h.working.Lock()
	defer cancel()
	context.AfterFunc(ctx, func() { control.Close() })
	for rights := make([]byte, syscall.CmsgSpace(4)); ; {
		_, length, _, _, err := control.ReadMsgUnix(make([]byte, 1), rights)
		messages, _ := syscall.ParseSocketControlMessage(rights[:max(length, 0)])
		if err != nil || len(messages) == 0 {
			return nil
		}
		fds, _ := syscall.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			go func() {
				_ = syscall.SetNonblock(fd, true) // or the line would take a thread
				line := os.NewFile(uintptr(fd), "a line to the module")
				defer line.Close()
				h.serveLine(ctx, line)
			}()
		}
	}
}

// closeInherited lets go of the program's files, such as a server's ports and locks. Go
// marks all that it opens itself.
func closeInherited() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags == 0 && fd > controlFD {
			unix.Close(fd)
		}
	}
}
