package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/psi/recorder"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// maxMarkerWarnings keeps a chatty agent from flooding standard error.
	maxMarkerWarnings = 20
	// lastWords is how long input is still read after a signal, which has often
	// reached the agent too. As long again is left for sealing.
	lastWords = 700 * time.Millisecond
	// lastSealing bounds the wait for an issuer once the input has ended.
	lastSealing = 20 * time.Second
)

// runFlags name a run's folder and its issuer.
type runFlags struct {
	identity, dir, run string
	noSalt             bool
}

func (a *app) runFlags(cmd *cobra.Command, f *runFlags) {
	a.issuerFlags(cmd, &f.identity)
	cmd.Flags().StringVar(&f.dir, "dir", "", "the `folder` that holds a folder for each run")
	cmd.Flags().StringVar(&f.run, "run", "", "the run's `name`; one that exists is resumed (default: a fresh name)")
	cmd.Flags().BoolVar(&f.noSalt, "no-salt", false,
		"add no salt; the digest of a guessable record can then be guessed")
}

// A recording is a run that is sealed in the background.
type recording struct {
	*recorder.Recorder
	app     *app
	dir     string
	release func() // the issuer
}

func (a *app) startRecording(ctx context.Context, f *runFlags) (*recording, error) {
	sealer, err := a.openSealer(ctx, f.identity)
	if err != nil {
		return nil, err
	}
	var once sync.Once
	rec, err := recorder.New(f.dir, sealer,
		recorder.Options{Run: f.run, Resume: f.run != "", NoSalt: f.noSalt, OnError: func(err error) {
			once.Do(func() { a.warnf("cannot seal for now, and recording goes on: %v", err) })
		}})
	if err != nil {
		sealer.Close()
		return nil, err
	}
	a.notef("sealhost: recording in %s", rec.Dir())
	return &recording{Recorder: rec, app: a, dir: f.dir, release: sealer.Close}, nil
}

func (a *app) warnf(format string, args ...any) { a.notef("warning: "+format, args...) }

// finish seals what it can until ctx ends. A closing record is the caller's to write.
func (r *recording) finish(ctx context.Context) error {
	defer r.release()
	summary, err := r.Suspend(ctx)
	if summary.Final != (psi.Hash{}) {
		r.app.notef("sealhost: final digest: %s", summary.Final.Digest())
	}
	if len(summary.Unsealed) > 0 {
		return interceptor.Errorf(interceptor.Unavailable, "%v", err).
			WithHint("the records are safe; seal them with sealhost psi flush %s, and the same --server or --identity",
				r.dir)
	}
	return err
}

func (a *app) psiRecordCommand() *cobra.Command {
	var f runFlags
	var prev psi.Hash
	var cmd *cobra.Command
	run := func(ctx context.Context, _ []string) error {
		a.reported = true // standard output is the records, and no place for an error
		if f.dir != "" && prev != (psi.Hash{}) {
			return usagef("--prev cannot go with --dir").WithHint("--run NAME goes on after that run's last record")
		} else if f.dir != "" {
			return a.recordRun(ctx, &f)
		}
		for _, name := range []string{"run", "server", "identity", "token-source"} {
			if cmd.Flags().Changed(name) {
				return usagef("--%s needs --dir", name)
			}
		}
		return a.recordToOutput(&psi.Chain{Last: prev, NoSalt: f.noSalt})
	}
	cmd = a.command("record", "Chain and salt records as they come, to standard output or into a run's folder", run)
	a.runFlags(cmd, &f)
	cmd.Flags().Var((*digestFlag)(&prev), "prev", "go on with a run whose last record has this digest")
	return cmd
}

func (a *app) recordToOutput(chain *psi.Chain) error {
	marked, err := a.keepAll(psi.Inputs(a.stdin), func(in *psi.Input) error {
		records, err := chain.Keep(in)
		for _, record := range records {
			if _, err := a.stdout.Write(append(record.JSON, '\n')); err != nil {
				return err
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return markedError(marked)
}

func (a *app) recordRun(ctx context.Context, f *runFlags) error {
	rec, err := a.startRecording(ctx, f)
	if err != nil {
		return err
	}
	a.drains.Store(true)
	outliveBrokenPipes()
	input, feed := io.Pipe()
	defer input.Close()
	go func() {
		_, err := io.Copy(feed, a.stdin)
		feed.CloseWithError(err)
	}()
	afterSignal(ctx, lastWords, func() { feed.Close() })
	marked, err := a.keepAll(psi.InputLines(input), func(in *psi.Input) error {
		_, err := rec.Keep(in)
		return err
	})
	// After an error a record may be missing, and the run must not look whole.
	if err == nil && ctx.Err() != nil {
		_, err = rec.End("the recorder was interrupted")
	} else if err == nil {
		_, err = rec.End("the input ended")
	}
	sealing, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSealing)
	defer cancel()
	afterSignal(ctx, lastWords, cancel)
	if unsealed := rec.finish(sealing); err != nil || unsealed != nil {
		return errors.Join(err, unsealed)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return markedError(marked)
}

func afterSignal(ctx context.Context, wait time.Duration, do func()) {
	context.AfterFunc(ctx, func() { time.AfterFunc(wait, do) })
}

// outliveBrokenPipes keeps a warning from ending the process, when the agent that
// read standard error has gone.
func outliveBrokenPipes() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// keepAll records each input, and counts those that became markers.
func (a *app) keepAll(inputs iter.Seq2[*psi.Input, error], keep func(*psi.Input) error) (marked int, err error) {
	for in, err := range inputs {
		if err != nil {
			return marked, fmt.Errorf("standard input: %w", err)
		}
		if err := keep(in); err != nil {
			return marked, fmt.Errorf("recording line %d: %w", in.Line, err)
		}
		if in.Cause == nil || in.Continues {
			continue
		}
		marked++
		if marked <= maxMarkerWarnings {
			a.warnf("standard input: line %d: %v; it is kept as a marker", in.Line, in.Cause)
		}
	}
	return marked, nil
}

func markedError(marked int) error {
	if marked == 0 {
		return nil
	}
	return usagef("%d line(s) were no valid records; markers hold their bytes, and nothing was lost", marked).
		WithHint("send other output to standard error, and write NaN and 64-bit integers as strings")
}

func (a *app) psiFlushCommand() *cobra.Command {
	var identity string
	run := func(ctx context.Context, args []string) error {
		dir := args[0]
		if !isFolder(dir) {
			return usagef("%s is not a folder", dir).WithHint("name the folder that --dir named")
		}
		if _, err := os.Stat(filepath.Join(dir, recordsFile)); err == nil {
			return usagef("%s is one run's folder", dir).WithHint("name the folder above it, as --dir did")
		}
		sealer, err := a.openSealer(ctx, identity)
		if err != nil {
			return err
		}
		defer sealer.Close()
		unsealed, err := recorder.Flush(ctx, dir, sealer)
		if err != nil && unsealed > 0 {
			return fmt.Errorf("%d digest(s) are still unsealed: %w", unsealed, err)
		} else if err != nil {
			return err
		}
		return report(a, struct {
			OK       bool `json:"ok"`
			Unsealed int  `json:"unsealed"`
		}{true, unsealed}, func() { a.printf("OK: each run in %s that has ended is sealed", dir) })
	}
	cmd := a.command("flush DIR", "Seal what an outage or a kill left unsealed in a folder of runs", run)
	a.issuerFlags(cmd, &identity)
	return cmd
}
