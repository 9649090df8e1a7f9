// Command sealhost-pkcs11 is sealhost's plugin for keys on PKCS#11 tokens.
package main

import (
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/plugins/pkcs11"
)

func main() { rpc.Serve(pkcs11.New()) }
