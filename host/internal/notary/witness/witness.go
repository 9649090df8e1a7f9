// Package witness has checkpoints cosigned, as C2SP's tlog-witness describes, and
// holds the chain against what the witnesses have seen.
//
// A witness keeps the size and the root of the last checkpoint that it cosigned for
// an origin. It tells the size to whoever sends it a signed checkpoint, and refuses
// one that does not extend that root. A witness that does not answer is no evidence.
package witness

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
)

// defaultPatience is how long a witness has for one checkpoint.
const defaultPatience = 3 * time.Second

// ErrOvertaken is the error for a witness that has cosigned a later checkpoint of
// this very chain, which another process has sent.
var ErrOvertaken = errors.New("it has cosigned a later checkpoint already")

// A Witness is one [[audit.witness]].
type Witness struct {
	URL string
	Key *cosig.Key
}

// A Chain is the live volume, as its writer knows it.
type Chain interface {
	Index() *tree.Index
	// Doubt stops the chain until [Panel.Hold] passes again.
	Doubt()
}

// A Panel is the witnesses of one chain. It is safe for concurrent use, once its
// fields are set.
type Panel struct {
	Witnesses []*Witness
	Log       store.Log
	Chain     Chain
	Patience  time.Duration
	Logger    hclog.Logger

	mu sync.Mutex
	// heard has what each witness last cosigned for this process.
	heard map[*Witness]hearing
}

// Configured returns the witnesses under [audit], if there are any.
func Configured(settings config.Audit) []config.Witness {
	if settings.Witnesses == nil {
		return nil
	}
	return *settings.Witnesses
}

// NewPanel returns nil if there are no witnesses.
func NewPanel(settings []config.Witness, log store.Log, c Chain, logger hclog.Logger) (*Panel, error) {
	if len(settings) == 0 {
		return nil, nil
	}
	p := &Panel{Log: log, Chain: c, Patience: defaultPatience, Logger: logger}
	for _, w := range settings {
		key, err := cosig.ParseKey(w.Key)
		if err != nil {
			return nil, err
		}
		p.Witnesses = append(p.Witnesses, &Witness{URL: w.URL, Key: key})
	}
	return p, nil
}

type hearing struct {
	origin string
	size   int64
	at     time.Time
}

// An Answer is what came of sending a checkpoint to one witness.
type Answer struct {
	Witness *Witness
	// Line is the checked cosignature, as a line of a note. It is nil if Err is not.
	Line []byte
	Err  error
}

// Refused reports whether the witness has answered, and has said no.
func (a Answer) Refused() bool {
	_, rebuffed := errors.AsType[*rebuff](a.Err)
	return rebuffed || errors.Is(a.Err, ErrOvertaken) || errors.Is(a.Err, ErrUnregistered)
}

// Cosign sends a checkpoint of the volume to some of the witnesses, side by side.
// If one knows a longer or a different history of the live volume, that stops the
// chain, and the error wraps a [*store.Loss]. There is no other error.
func (p *Panel) Cosign(
	ctx context.Context, volume store.Volume, c *audit.Checkpoint, witnesses []*Witness,
) ([]Answer, error) {
	answers := p.askAll(ctx, volume, c, witnesses, func(*Witness) time.Duration { return p.Patience })
	return answers, p.heed(ctx, answers)
}

func (p *Panel) askAll(
	ctx context.Context, volume store.Volume, c *audit.Checkpoint, witnesses []*Witness,
	patience func(*Witness) time.Duration,
) []Answer {
	answers := make([]Answer, len(witnesses))
	var wg sync.WaitGroup
	for i, w := range witnesses {
		wg.Go(func() {
			line, err := p.ask(ctx, w, volume, c, patience(w))
			answers[i] = Answer{Witness: w, Line: line, Err: err}
		})
	}
	wg.Wait()
	return answers
}

// ask limits only the exchange. What a witness has said is weighed in full.
func (p *Panel) ask(
	ctx context.Context, w *Witness, volume store.Volume, c *audit.Checkpoint, patience time.Duration,
) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	line, err := w.exchange(limited, c, p.guess(w, c),
		func(old int64) (tlog.TreeProof, error) { return p.prove(ctx, volume, old, c) })
	// An archive takes no entry, and after a loss it may be shorter than a witness knows.
	if r, ok := errors.AsType[*rebuff](err); ok && p.isLive(volume) {
		return nil, p.weigh(ctx, w, c, r)
	}
	if err == nil && p.isLive(volume) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.heard == nil {
			p.heard = map[*Witness]hearing{}
		}
		p.heard[w] = hearing{c.Origin, c.Size, time.Now()}
	}
	return line, err
}

// guess returns the size that the witness most likely has. The checkpoint's own
// needs no proof, and so no index.
func (p *Panel) guess(w *Witness, c *audit.Checkpoint) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.heard[w]; last.origin == c.Origin {
		return min(last.size, c.Size)
	}
	return c.Size
}

// HeardLately reports whether the witness has agreed with the chain in the last minutes.
func (p *Panel) HeardLately(w *Witness) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.heard[w].at) < 5*time.Minute
}

func (p *Panel) isLive(volume store.Volume) bool { return volume.Name() == p.Log.Live().Name() }

func (p *Panel) view(ctx context.Context, volume store.Volume) (*tree.View, error) {
	if p.isLive(volume) {
		return p.Chain.Index().View(ctx)
	}
	return tree.NewIndex(volume).View(ctx)
}

var errNotOfChain = errors.New("the checkpoint is not of the lines that are here now")

// prove makes sure that the proof is right, since a refusal of it counts as evidence.
func (p *Panel) prove(
	ctx context.Context, volume store.Volume, old int64, c *audit.Checkpoint,
) (tlog.TreeProof, error) {
	view, err := p.view(ctx, volume)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	if same, err := chain.Extends(view, c); err != nil {
		return nil, err
	} else if !same {
		return nil, errNotOfChain
	}
	return tlog.ProveTree(c.Size, old, view)
}
