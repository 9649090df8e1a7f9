// Command automtls starts the plugin that its arguments name, and pings it over
// go-plugin's own mutual TLS. sealhost uses that only on Windows, so this is how
// the tests reach it elsewhere.
package main

import (
	"crypto/fips140"
	"fmt"
	"os"
	"os/exec"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
)

func main() {
	if err := ping(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println("answered; FIPS mode:", fips140.Enabled())
}

func ping(program string, args []string) error {
	// go-plugin hands on standard input, and the plugin ends when that does.
	lifeline, held, err := os.Pipe()
	if err != nil {
		return err
	}
	defer held.Close()
	os.Stdin = lifeline

	client := plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion: 1, MagicCookieKey: "SEALHOST_PLUGIN", MagicCookieValue: "v1",
		},
		Plugins:          plugin.PluginSet{},
		Cmd:              exec.Command(program, args...),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		AutoMTLS:         true,
		Logger:           hclog.NewNullLogger(),
	})
	defer client.Kill()
	protocol, err := client.Client()
	if err != nil {
		return err
	}
	return protocol.Ping()
}
