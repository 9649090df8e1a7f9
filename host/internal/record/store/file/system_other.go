//go:build !linux && !darwin && !freebsd

package file

import (
	"fmt"
	"os"
)

const noFollow = 0

func space(string) (free, total uint64, known bool) { return 0, 0, false }

// syncForReading needs the file open for writing here. A reader who may not do
// that takes it as it is.
func syncForReading(f *os.File) error {
	w, err := os.OpenFile(f.Name(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil
	}
	defer w.Close()
	return w.Sync()
}

// versionOf returns bytes that differ after a change of a file.
func versionOf(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return fmt.Append(nil, info.Size(), info.ModTime().UnixNano()), nil
}
