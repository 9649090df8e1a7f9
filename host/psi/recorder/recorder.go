// Package recorder records an agent's actions, and has them sealed in the
// background. It links neither gRPC nor any plugin code.
//
// Under its folder it writes
//
//	RUN/records.jsonl   the records, chained and salted
//	RUN/receipts.jsonl  their receipts and proofs
//	RUN/unproved.jsonl  any receipt whose proof the issuer no longer had
//	.spool/RUN/N-HEX    a file for each digest that is still unsealed: empty, or
//	                    with a receipt that waits for its proof
//
// Records hold whatever the agent saw, so these files are for their owner alone,
// and git ignores them.
//
// Only digests go to the issuer. What a run leaves in the spool is sent by the
// next recorder on that folder, or by [Flush]. Any number of processes may share
// a folder.
package recorder

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	recordsName     = "records.jsonl"
	receiptsName    = "receipts.jsonl"
	unprovedName    = "unproved.jsonl"
	lockName        = ".lock"
	spoolName       = ".spool"
	defaultMaxSpool = 10_000
)

// Options describe a run. The zero value seals each action, with a salt.
type Options struct {
	// Run names the run's folder, which must be new unless Resume is set. The
	// default is the time and a random suffix.
	Run string
	// Resume goes on after the last record of a run that exists, even a closed one.
	Resume bool
	// FinalOnly seals just the last digest, at Close. It covers the whole run.
	FinalOnly bool
	// NoSalt leaves the salt out, so that a guessable record has a guessable digest.
	NoSalt bool
	// MaxSpool bounds the unsealed digests, those of earlier runs included; the
	// default is 10,000. At the bound a run's newest digest takes the place of the
	// one before it, which it covers. So a run always has room for one.
	MaxSpool int
	// OnError is told of each attempt to seal that failed. It is called in the
	// background, and must be safe for concurrent use.
	OnError func(error)
}

// An Action is what an agent did. Its values are encoded as JSON; give raw JSON
// as a RawMessage. With neither Result nor Outputs, the result is null.
type Action struct {
	// Event is such as llm_end, tool_end or decision, and Name the function or tool.
	Event   string `json:"event"`
	Name    string `json:"name"`
	Args    any    `json:"args,omitzero"`
	Result  any    `json:"result,omitzero"`
	Outputs any    `json:"outputs,omitzero"`
}

// A Recorder records one run. It is safe for concurrent use.
type Recorder struct {
	dir       string
	finalOnly bool
	spool     *spool
	sender    *sender
	cancel    context.CancelFunc
	closing   chan struct{}
	done      chan struct{} // closed once the background work has ended
	sendErr   error         // why it did

	mu      sync.Mutex
	chain   psi.Chain
	records *os.File
	size    int64
	closed  bool
	ended   bool  // the last record is a closing record that this recorder wrote
	lost    error // why the disk refused a record, if it did
}

// New starts a run under dir. The caller must close it. If the sealer is also a
// [psi.Prover], as a host and a client are, receipts are written with their
// proofs, which [psi.Verify] needs.
func New(dir string, sealer psi.Sealer, opts Options) (*Recorder, error) {
	run := opts.Run
	if run == "" {
		run = time.Now().UTC().Format("20060102T150405Z-") + strings.ToLower(rand.Text()[:8])
	}
	switch {
	case dir == "" || sealer == nil || opts.MaxSpool < 0:
		return nil, interceptor.Errorf(interceptor.Invalid,
			"a recorder needs a folder, a sealer, and a MaxSpool that is not negative")
	case !filepath.IsLocal(run) || strings.ContainsAny(run, `/\`) || run[0] == '.':
		return nil, interceptor.Errorf(interceptor.Invalid, "the run %.140q is not a plain name for a folder", run)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	r := &Recorder{
		dir: filepath.Join(dir, run), finalOnly: opts.FinalOnly, chain: psi.Chain{NoSalt: opts.NoSalt},
		closing: make(chan struct{}), done: make(chan struct{}),
	}
	if err := makeFolders(dir, run); err != nil {
		return nil, err
	}
	room := &room{limit: int64(cmp.Or(opts.MaxSpool, defaultMaxSpool))}
	earlier, err := spooledRuns(dir, room)
	if err != nil {
		return nil, err
	}
	earlier = slices.DeleteFunc(earlier, func(name string) bool { return name == run })
	if opts.Resume {
		err = r.resume(dir, run, room)
	} else {
		err = r.create(dir, run, room)
	}
	if err != nil {
		return nil, err
	}
	r.sender = &sender{sealer: sealer, onError: opts.OnError, closing: r.closing}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(r.done)
		var wg sync.WaitGroup
		wg.Go(func() { r.sender.keepDraining(ctx, dir, earlier, room) })
		r.sendErr = r.send(ctx)
		r.spool.release()
		wg.Wait()
	}()
	return r, nil
}

func (r *Recorder) create(dir, run string, room *room) (err error) {
	r.records, err = os.OpenFile(filepath.Join(r.dir, recordsName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return interceptor.Errorf(interceptor.Invalid, "the run %q exists in %s", run, dir).
			WithHint("give each run a new name")
	} else if err != nil {
		return err
	}
	if r.spool, err = createSpool(dir, run, room); err != nil {
		r.records.Close()
		os.Remove(r.records.Name())
	}
	return err
}

// Dir returns the run's folder.
func (r *Recorder) Dir() string { return r.dir }

// Record writes the action down and returns its digest. It never waits for the
// issuer or for an fsync, and no failure to seal reaches it. An error means
// that the action is not valid or could not be written; the run can go on.
func (r *Recorder) Record(a Action) (psi.Hash, error) {
	if a.Result == nil && a.Outputs == nil {
		a.Result = new(any)
	}
	data, err := json.Marshal(&a)
	if err != nil {
		return psi.Hash{}, interceptor.Errorf(interceptor.Invalid, "bad record: %w", err)
	}
	return r.RecordJSON(data)
}

// RecordJSON is like Record for a record that is already JSON, which may have
// other members too.
func (r *Recorder) RecordJSON(data []byte) (psi.Hash, error) {
	record, err := psi.ParseRecord(data)
	if err != nil {
		return psi.Hash{}, err
	}
	return r.write(func(chain *psi.Chain) ([]*psi.Record, error) {
		linked, err := chain.Add(record)
		return []*psi.Record{linked}, err
	})
}

// Keep is like RecordJSON, but drops nothing: an input that is no valid record
// gets its Cause set, and is written as markers.
func (r *Recorder) Keep(in *psi.Input) (psi.Hash, error) {
	return r.write(func(chain *psi.Chain) ([]*psi.Record, error) { return chain.Keep(in) })
}

// End writes a closing record that says why the run ends, unless it has just done
// so. A verifier can then see an end that was cut off. A record that follows opens
// the run again.
func (r *Recorder) End(why string) (psi.Hash, error) {
	return r.write(func(chain *psi.Chain) ([]*psi.Record, error) {
		if r.ended {
			return nil, nil
		}
		record, err := chain.End(why)
		return []*psi.Record{record}, err
	})
}

// write appends all the records that link adds to the chain, or none, and
// returns the run's last digest.
func (r *Recorder) write(link func(*psi.Chain) ([]*psi.Record, error)) (psi.Hash, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return psi.Hash{}, interceptor.Errorf(interceptor.Invalid, "the recorder is closed")
	}
	chain := r.chain
	records, err := link(&chain)
	if err != nil {
		return psi.Hash{}, err
	}
	if err := writeRecords(r.records, &r.size, records); err != nil {
		r.lost = err
		return psi.Hash{}, err
	}
	r.chain = chain
	for _, record := range records {
		r.spool.push(record.Digest, r.finalOnly)
		r.ended = record.IsClosing()
	}
	return chain.Last, nil
}

func writeRecords(f *os.File, size *int64, records []*psi.Record) error {
	if len(records) == 0 {
		return nil
	}
	lines := records[0].JSON
	for _, record := range records[1:] {
		lines = append(append(lines, '\n'), record.JSON...)
	}
	return writeLine(f, size, lines)
}

// writeLine adds a line to a file of the given size, whole or not at all.
func writeLine(f *os.File, size *int64, line []byte) error {
	n, err := f.WriteAt(append(line, '\n'), *size)
	if err != nil {
		return errors.Join(err, f.Truncate(*size))
	}
	*size += int64(n)
	return nil
}

// send seals the run's digests as they come, until the recorder closes.
func (r *Recorder) send(ctx context.Context) error {
	pushed := r.spool.pushed
	if r.finalOnly {
		pushed = nil
	}
	for {
		select {
		case <-pushed:
			if err := r.sender.drain(ctx, r.spool); err != nil {
				return err
			}
		case <-r.closing:
			return r.sender.drain(ctx, r.spool)
		}
	}
}

// A Summary says how a run ended.
type Summary struct {
	// Final is the last record's digest, or zero. Keep it apart from the files:
	// with it, a verifier can see an end that was cut off.
	Final psi.Hash
	// Unsealed are the run's digests that wait in the spool.
	Unsealed []psi.Hash
}

// Close writes the closing record, unless [Recorder.End] just has, and then does
// as [Recorder.Suspend]. A run of which the disk refused a record must not look
// whole, so it gets none, and Close fails.
func (r *Recorder) Close(ctx context.Context) (Summary, error) {
	r.mu.Lock()
	open, unclosed := !r.closed && !r.ended, r.lost
	r.mu.Unlock()
	if open && unclosed == nil {
		_, unclosed = r.End("the recorder was closed")
	}
	summary, err := r.Suspend(ctx)
	if open && unclosed != nil {
		err = errors.Join(fmt.Errorf("the run has no closing record, as a record is lost: %w", unclosed), err)
	}
	return summary, err
}

// Suspend stops recording without a closing record, for a run that is not whole.
// It seals what is left, until the issuer fails or ctx ends. The error says why
// the summary has unsealed digests, or what the disk refused.
func (r *Recorder) Suspend(ctx context.Context) (Summary, error) {
	r.mu.Lock()
	summary := Summary{Final: r.chain.Last}
	var err error
	if !r.closed {
		r.closed = true
		err = errors.Join(r.records.Sync(), r.records.Close(), disk.SyncDir(r.dir), r.spool.sync())
		close(r.closing)
	}
	r.mu.Unlock()

	defer r.cancel()
	var cause error
	select {
	case <-r.done:
		cause = r.sendErr
	case <-ctx.Done():
		cause = context.Cause(ctx)
		r.cancel()
		select { // so that the spool is free for a Flush, unless the sealer hangs
		case <-r.done:
		case <-time.After(100 * time.Millisecond):
		}
	}
	summary.Unsealed = r.spool.digests()
	if len(summary.Unsealed) == 0 {
		return summary, err
	}
	cause = fmt.Errorf("%d digest(s) of the run are still unsealed: %w", len(summary.Unsealed), cause)
	return summary, errors.Join(cause, err)
}
