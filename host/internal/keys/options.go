package keys

import (
	"fmt"
	"slices"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/registry"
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

// OptionsOf returns those of a change.
func OptionsOf(c *api.KeyChange) Options {
	o := Options{Usage: c.Usage, Rotate: c.Action == actionRotate, RSABits: c.RSABits}
	o.SetAlgorithms(c.Algorithms)
	return o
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

// Check finds what is wrong with the options themselves, and gives their names the usual case.
func (o *Options) Check(generates bool) (err error) {
	if o.RSABits != 0 && !generates {
		return interceptor.Errorf(interceptor.Invalid, "only a key that is generated can be given a size").
			WithHint("add --generate, or leave out --rsa-bits")
	}
	if err := o.parseAlgorithms(); err != nil {
		return err
	}
	if o.Algorithm != "" {
		if _, err := (&change{Options: *o}).sizeToAsk(nil); err != nil {
			return err
		}
	}
	if o.Usage, err = registry.ParseUsage(o.Usage); err == nil && !audit.Limits(o.Usage) {
		return interceptor.Errorf(interceptor.Invalid,
			"blob goes with no other usage: whoever may sign blobs could forge the rest").
			WithHint("make one key with --usage blob, and another for the rest")
	}
	return err
}

// String spells out those that are given.
func (o *Options) String() (text string) {
	if o.Algorithm != "" {
		text += ", with the algorithms " + interceptor.JoinAlgorithms(o.algorithms())
	}
	if o.RSABits != 0 {
		text += fmt.Sprintf(", of %d bits", o.RSABits)
	}
	if len(o.Usage) > 0 {
		text += ", for " + Join(o.Usage)
	}
	return text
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
