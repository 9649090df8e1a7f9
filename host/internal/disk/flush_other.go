//go:build !linux

package disk

import "os"

func fileSystemOf(*os.File) (device uint64, flush func() error) { return 0, nil }
