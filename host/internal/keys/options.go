package keys

import (
	"slices"

	"github.com/sealhost/sealhost/interceptor"
)

// Options say how a key is pinned. What is left out is taken from the key that
// it follows, or else is the default.
type Options struct {
	// Algorithm is the default. An RSA key signs with the others when it is asked to.
	Algorithm       interceptor.Algorithm
	OtherAlgorithms []interceptor.Algorithm
	Usage           []interceptor.Purpose
	// Rotate lets the key follow the active one, which is retired.
	Rotate bool
	// RSABits is the size of an RSA key that is generated.
	RSABits int
}

// SetAlgorithms takes a list whose first is the default.
func (o *Options) SetAlgorithms(algorithms []interceptor.Algorithm) {
	if len(algorithms) > 0 {
		o.Algorithm, o.OtherAlgorithms = algorithms[0], algorithms[1:]
	}
}

func (o *Options) algorithms() []interceptor.Algorithm {
	if o.Algorithm == "" && len(o.OtherAlgorithms) == 0 {
		return nil
	}
	return append([]interceptor.Algorithm{o.Algorithm}, o.OtherAlgorithms...)
}

// parseAlgorithms reads them in any letter case, and refuses those that no one key has.
func (o *Options) parseAlgorithms() (err error) {
	all := o.algorithms()
	for i, name := range all {
		if all[i], err = interceptor.ParseAlgorithm(string(name)); err != nil {
			return err
		}
		if all[i] != all[0] && (!all[i].IsRSA() || !all[0].IsRSA()) {
			return interceptor.Errorf(interceptor.Invalid, "no key signs with both %s and %s", all[0], all[i]).
				WithHint("only an RSA key takes several algorithms")
		}
	}
	o.SetAlgorithms(all)
	return nil
}

// checkOnly refuses an algorithm that the back end cannot use its key with.
func (o *Options) checkOnly(identity string, public *interceptor.PublicKey) error {
	for _, algorithm := range o.algorithms() {
		if len(public.Only) > 0 && !slices.Contains(public.Only, algorithm) {
			return interceptor.Errorf(interceptor.Unsupported,
				"the back end signs for %q only with %.200s, and not with %s",
				identity, interceptor.JoinAlgorithms(public.Only), algorithm).
				WithHint("leave out --algorithm, and make another key for %s", algorithm)
		}
	}
	return nil
}
