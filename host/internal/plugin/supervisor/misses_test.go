//go:build unix

package supervisor

import (
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/testdata/moodytest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func (r *rig) canSign(mood string) error {
	_, err := r.CanSign(r.t.Context(), &interceptor.Request{Subject: mood})
	return err
}

func TestAnswersKeepAPluginThatOnlyVetoes(t *testing.T) {
	for name, answer := range map[string]struct {
		mood string
		kind interceptor.Kind
	}{"no": {}, "veto": {"veto", interceptor.Denied}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, short/2)
			for range maxMisses {
				moodytest.Fails(t, r.canSign("ponder"), interceptor.Unavailable, "timed out")
				moodytest.Fails(t, r.canSign(answer.mood), answer.kind)
			}
			r.wantStarts(1)
		})
	}
}

func TestOtherAnswersDoNotExcuseAStuckVeto(t *testing.T) {
	r := newRig(t, short/2)
	for range maxMisses {
		testkit.OK(t, r.Ping(t.Context()))
		testkit.Must(r.CanVerify(t.Context(), &interceptor.Request{}))
		moodytest.Fails(t, r.canSign("ponder"), interceptor.Unavailable, "timed out")
	}
	r.wantReplaced()
}

func TestAnAnswerFromTheBackEndMakesUpForEveryMethod(t *testing.T) {
	var s misses
	s.add(canSign, time.Now())
	s.add(publicKey, time.Now())
	s.answered(sign)
	s.answered(canSign)
	if total := s.add(sign, time.Now()); total != 1 {
		t.Errorf("%d timeouts are counted", total)
	}
}

func TestANoDoesNotExcuseAStuckSignature(t *testing.T) {
	r := newRig(t, short/2)
	stranger := moodytest.Request("", "")
	stranger.Identity = "other"
	for range maxMisses {
		_, _, err := r.SignIfCan(t.Context(), stranger)
		testkit.OK(t, err)
		_, _, err = r.SignIfCan(t.Context(), moodytest.Request("sleep:1m", ""))
		moodytest.Fails(t, err, interceptor.Unavailable, "timed out")
	}
	r.wantReplaced()
}
