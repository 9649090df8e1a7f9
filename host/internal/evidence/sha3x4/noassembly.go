//go:build !amd64 || purego

package sha3x4

const hasAssembly = false
