// Command sealhost-awskms is the plugin that signs with keys in AWS KMS.
package main

import (
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/plugins/awskms"
)

func main() { rpc.Serve(awskms.New()) }
