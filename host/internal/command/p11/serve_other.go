//go:build !linux

package p11

import "context"

// Serve fails: the module is built only for Linux.
func (*Helper) Serve(context.Context) error { return invalid("the PKCS#11 module is only for Linux") }
