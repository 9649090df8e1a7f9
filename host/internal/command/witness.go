package command

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/notary/auditor"
)

// witnessFlags adds the flags that demand cosignatures.
func (a *app) witnessFlags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&a.witnesses, "witness", nil,
		"demand the cosignature of the witness with this verifier `key` (repeatable)")
	cmd.Flags().Var(quorumFlag{(*decimalFlag)(&a.witnessQuorum)}, "witness-quorum",
		"demand this `number` of the witnesses (default: all)")
}

// demandsWitnesses reports whether one of witnessFlags was given.
func (a *app) demandsWitnesses() bool { return len(a.witnesses) > 0 || a.witnessQuorum > 0 }

// A quorumFlag refuses zero, which would read as "none" and mean "all".
type quorumFlag struct{ *decimalFlag }

func (f quorumFlag) Set(text string) error {
	if err := f.decimalFlag.Set(text); err != nil {
		return err
	}
	if *f.decimalFlag < 1 {
		return errors.New("it must be at least 1")
	}
	return nil
}

// printVouchers prints what others than the operator say of a chain that passed.
func (a *app) printVouchers(r *auditor.Report) {
	if c := r.Cosigned; c != nil {
		a.printf("%s cosigned the first %d lines of %s", strings.Join(c.Witnesses, ", "), c.Size, c.Origin)
	}
	// The JSON has every step, and the text each chain's last.
	for i, s := range r.Stamped {
		if i == len(r.Stamped)-1 || r.Stamped[i+1].Origin != s.Origin {
			a.printf("the first %d lines of %s existed by %s, by the time stamp of %s",
				s.Size, s.Origin, roundUp(s.By).Format(time.RFC3339), s.Authority)
		}
	}
}

// roundUp keeps a time that is printed in seconds from claiming too much.
func roundUp(t time.Time) time.Time {
	return t.Add(time.Second - time.Nanosecond).Truncate(time.Second)
}
