package testkit

import (
	"math/rand/v2"
	"net"
	"sync"
)

// portClaims keeps its sockets from being collected.
var portClaims sync.Map

// FreeAddress returns one on loopback for a program that must be told its port, and that may
// stop and start again. The next port is free too. Both are below those that the system hands
// out by itself, and a UDP socket keeps other tests from choosing them while this process runs.
func FreeAddress() *net.TCPAddr {
	isFree := func(address net.TCPAddr) bool {
		listener, err := net.ListenTCP("tcp", &address)
		return err == nil && listener.Close() == nil
	}
	for {
		address := net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 10_000 + 2*rand.IntN(10_000)}
		claim, err := net.ListenUDP("udp", &net.UDPAddr{IP: address.IP, Port: address.Port})
		if err != nil {
			continue
		}
		portClaims.Store(claim, true)
		if isFree(address) && isFree(net.TCPAddr{IP: address.IP, Port: address.Port + 1}) {
			return &address
		}
	}
}
