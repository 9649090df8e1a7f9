//go:build amd64 && !purego

package sha3x4

// hasAssembly says whether circl's AVX2 code is in this build. circl itself
// asks only what the processor can do.
const hasAssembly = true
