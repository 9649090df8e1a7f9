// Package client gives a recorder its issuer: a sealhost server.
package client

import "github.com/sealhost/sealhost/host/client"

// Options say how to reach a server.
type Options = client.Options

// A Client seals digests. It is safe for concurrent use.
type Client = client.Client

// New returns a client of the server at a URL, which is https or on loopback.
func New(server string, opts Options) (*Client, error) { return client.New(server, opts) }
