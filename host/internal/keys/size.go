package keys

import (
	"crypto"
	"crypto/rsa"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// The sizes of RSA key that may be asked for are the multiples of rsaStep in
// this range. Anything else is taken for a typing mistake.
const (
	minRSABits = 2048
	maxRSABits = 8192
	rsaStep    = 1024
)

// sizeToAsk returns the size of RSA key to ask the back end for: the one in the
// options, or that of the key before. It is 0 if there is neither.
func (c *change) sizeToAsk(ring *registry.Keyring) (int, error) {
	switch {
	case c.RSABits == 0 && c.Algorithm.IsRSA() && ring != nil:
		return rsaBits(ring.Keys[len(ring.Keys)-1].Public()), nil
	case c.RSABits == 0:
		return 0, nil
	case !c.Algorithm.IsRSA():
		return 0, interceptor.Errorf(interceptor.Invalid, "a key for %s has no size to choose", c.Algorithm).
			WithHint("add --algorithm %s, or leave out --rsa-bits", interceptor.RSAPSS)
	case c.RSABits < minRSABits || c.RSABits > maxRSABits || c.RSABits%rsaStep != 0:
		return 0, interceptor.Errorf(interceptor.Invalid, "cannot make an RSA key of %d bits", c.RSABits).
			WithHint("use 2048, 3072 or 4096, or another multiple of %d up to %d", rsaStep, maxRSABits)
	}
	return c.RSABits, nil
}

// checkSize refuses a new key of another size than was asked for, which is what
// a plugin makes that does not know of sizes. If the size only came from the key
// before, a larger key passes, so that such a plugin can still rotate.
func (c *change) checkSize(asked int) error {
	if asked == 0 {
		return nil
	}
	public, err := interceptor.ParsePublicKey(c.public.SPKI)
	if err != nil {
		return err
	}
	if err := c.Algorithm.Check(public); err != nil {
		return err
	}
	got := rsaBits(public)
	if got == asked || (got > asked && c.RSABits == 0) {
		return nil
	}
	return interceptor.Errorf(interceptor.Unsupported, "%s has made an RSA key of %d bits, not %d, so it is not pinned",
		c.route.Name, got, asked).
		WithHint("accept it with: sealhost key %s %s --algorithm %s; for another size, update the plugin and rotate",
			c.adoptAction(), c.identity, c.Algorithm)
}

// rsaBits returns the size of an RSA key, and 0 for any other key.
func rsaBits(public crypto.PublicKey) int {
	if key, ok := public.(*rsa.PublicKey); ok {
		return key.N.BitLen()
	}
	return 0
}
