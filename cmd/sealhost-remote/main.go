// Command sealhost-remote is the plugin that signs through a sealhost server.
package main

import (
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/plugins/remote"
)

func main() { rpc.Serve(remote.New()) }
