//go:build peers

package vault

import (
	"testing"

	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/plugins/internal/cloudtest"
	"github.com/sealhost/sealhost/testdata/peers"
)

func TestPeerConformance(t *testing.T) {
	peers.StartVault(t).Setenv(t)
	p := cloudtest.Configure(t, New(), `{"verify": true}`)
	for algorithm := range schemes {
		t.Run(string(algorithm), func(t *testing.T) {
			conformance.Test(t, p, conformance.Options{Identity: string(algorithm), Generate: algorithm})
		})
	}
}
