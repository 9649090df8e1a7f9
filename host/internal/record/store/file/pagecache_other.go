//go:build !linux

package file

// dropCache is needed only where a failed fsync leaves its pages in the cache.
func dropCache(Handle) {}
