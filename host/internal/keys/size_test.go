package keys

import (
	"crypto/rsa"
	"math/big"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A plugin from before sizes makes a key of 3,072 bits, whatever it is asked.
func TestSizeOfAnOldPluginsKey(t *testing.T) {
	t.Parallel()
	modulus := new(big.Int).SetBit(big.NewInt(1), 3071, 1)
	public := testkit.Must(interceptor.NewPublicKey(&rsa.PublicKey{N: modulus, E: 65537}))
	for name, test := range map[string]struct {
		option, asked int
		refused       bool
	}{
		"no size":            {0, 0, false},
		"that size":          {3072, 3072, false},
		"a larger size":      {4096, 4096, true},
		"a smaller size":     {2048, 2048, true},
		"after a larger key": {0, 4096, true},
		"after a smaller":    {0, 2048, false},
	} {
		c := &change{Options: Options{Algorithm: interceptor.RSAPSS, RSABits: test.option}, route: &plugin.Route{Name: "old"}, public: public}
		err := c.checkSize(test.asked)
		if refused := err != nil; refused != test.refused {
			t.Errorf("%s: got %v", name, err)
		} else if refused && !strings.Contains(err.Error(), "old has made an RSA key of 3072 bits") {
			t.Errorf("%s: the error is %q", name, err)
		}
	}
}
