package interceptor_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestEveryEncodingOfAPointOfSmallOrderIsRefused(t *testing.T) {
	zeros, ones := strings.Repeat("00", 30), strings.Repeat("ff", 30)
	for _, y := range []string{
		"01" + zeros + "00", "ec" + ones + "7f", "00" + zeros + "00", // of order 1, 2 and 4
		"26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05", // of order 8
		"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
		"ed" + ones + "7f", "ee" + ones + "7f", // 0 and 1, not reduced
	} {
		for _, sign := range []byte{0, 0x80} {
			key := ed25519.PublicKey(testkit.Must(hex.DecodeString(y)))
			key[31] |= sign
			_, err := interceptor.ParsePublicKey(testkit.Must(x509.MarshalPKIXPublicKey(key)))
			if interceptor.KindOf(err) != interceptor.Invalid || !strings.Contains(err.Error(), "small order") {
				t.Errorf("%x: got %v", key, err)
			}
		}
	}
}
