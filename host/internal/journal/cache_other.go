//go:build !linux

package journal

// dropCache is needed only where a failed fsync leaves its pages in the cache.
func dropCache(File) {}
