//go:build unix

package conformance_test

import (
	"testing"

	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/interceptor/rpc/testdata/moodytest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var moody string

func TestMain(m *testing.M) { moodytest.Main(m, &moody) }

func TestPrograms(t *testing.T) {
	t.Parallel()
	key := *moodytest.Key
	key.MaxMessage = 5 << 20
	const keepsGRPCLimit = "fail large-message, fail largest-message, fail past-limit"
	for mode, findings := range map[string]string{
		"served":     "warn past-limit",
		"say:hello":  "fail start",
		"fragile":    "fail empty-message",
		"plain":      keepsGRPCLimit,
		"plain:deaf": keepsGRPCLimit + ", fail exit",
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			report, err := conformance.RunPlugin(t.Context(), rpc.Options{Command: []string{moody, mode}}, conformance.Options{Identity: "moody", Key: &key})
			testkit.OK(t, err)
			want(t, report, findings)
		})
	}
}
