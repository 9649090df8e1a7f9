// Command sealhost-s3 is the plugin that mirrors the audit chain to S3.
package main

import (
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/plugins/s3"
)

func main() { rpc.ServeSink(s3.New()) }
