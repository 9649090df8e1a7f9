// Command sealhost-vault is the plugin that signs with Transit keys in Vault or OpenBao.
package main

import (
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/plugins/vault"
)

func main() { rpc.Serve(vault.New()) }
