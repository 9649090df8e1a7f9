//go:build !linux && !darwin && !freebsd

package file

import "os"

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
