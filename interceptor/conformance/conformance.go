// Package conformance tests whether an interceptor keeps the contract of
// package interceptor. It is the suite behind "sealhost plugin check".
//
// From a Go test:
//
//	conformance.Test(t, myInterceptor, conformance.Options{Identity: "kms-test"})
//
// The suite demands signatures that verify, of no data, binary data, a digest, 5 MiB and as
// much as the key takes, also 16 at once; a key that stays the same; a refusal of one byte too
// many, another key type and an unknown identity; and right verdicts, if it verifies at all.
//
// Apart from one empty message, whatever the suite has signed is, or is the
// digest of, "sealhost conformance test", a zero byte and filler. That is no
// certificate, receipt or checkpoint. A [Report] holds no signature.
package conformance

import (
	"cmp"
	"context"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

const (
	defaultTimeout = 30 * time.Second
	// As in the host, starting and making a key may take longer than a call.
	minStartTimeout    = 10 * time.Second
	minGenerateTimeout = 2 * time.Minute
	exitTimeout        = 2 * time.Second
)

// Options say what the interceptor is expected to do. Only Identity is required.
type Options struct {
	// Identity is one that the interceptor signs for.
	Identity string
	// Key is the identity's public key and the algorithm to sign with. It is
	// required of an interceptor that has no PublicKey and is not opaque.
	Key *interceptor.PublicKey
	// Opaque is the interceptor's own algorithm, if it has one. Without a Key,
	// its Verify then judges its signatures.
	Opaque interceptor.Algorithm
	// Generate has the suite make the identity's key, for this algorithm, and
	// try to overwrite it. The key is left behind. Without Generate, the suite
	// never calls GenerateKey.
	Generate interceptor.Algorithm
	// MayOnlyVeto accepts an interceptor that has no PublicKey and does not
	// claim the identity, as one that only approves or vetoes.
	MayOnlyVeto bool
	// NoSign, if it is not empty, is the reason why Sign must not be called.
	// The checks that need a signature are skipped, under a warning.
	NoSign string
	// SkipLargest leaves out the check that signs up to 64 MiB, which is slow
	// under the race detector.
	SkipLargest bool
	// Caller, Claims and Metadata go into every request.
	Caller           string
	Claims, Metadata map[string]string
	// Timeout bounds each call. The default is 30 seconds.
	Timeout time.Duration
	// Record, if set, stands around every Sign, and may be called concurrently.
	// It calls sign at most once, which sends req. An error from Record ends
	// the run: it means that the call was not allowed or not recorded.
	Record func(ctx context.Context, req *interceptor.SignRequest, sign func() (*interceptor.Signature, error)) error
}

// Run checks an interceptor, which must be configured already. An error means
// that the run was cut short, by ctx or by [Options.Record].
func Run(ctx context.Context, impl interceptor.Interceptor, opts Options) (*Report, error) {
	s, err := newSuite(ctx, opts)
	if err != nil {
		return nil, err
	}
	s.impl = impl
	s.run(checks...)
	return s.finish()
}

// RunPlugin is [Run] for a program in any language. It starts a process for
// the purpose, and also checks how that starts and ends.
func RunPlugin(ctx context.Context, start rpc.Options, opts Options) (*Report, error) {
	s, err := newSuite(ctx, opts)
	if err != nil {
		return nil, err
	}
	s.run(check{"start", func(s *suite) Check { return s.start(start) }})
	if s.process != nil {
		defer s.process.Close()
	}
	s.run(checks...)
	s.run(check{"exit", (*suite).exit})
	return s.finish()
}

// TB is the part of testing.TB that this package uses.
type TB interface {
	Helper()
	Context() context.Context
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
}

// Test calls [Run], logs the report, and fails the test if a check failed.
func Test(t TB, impl interceptor.Interceptor, opts Options) {
	t.Helper()
	report, err := Run(t.Context(), impl, opts)
	conclude(t, report, err)
}

// TestPlugin is [Test] for [RunPlugin].
func TestPlugin(t TB, start rpc.Options, opts Options) {
	t.Helper()
	report, err := RunPlugin(t.Context(), start, opts)
	conclude(t, report, err)
}

func conclude(t TB, report *Report, err error) {
	t.Helper()
	switch {
	case err != nil:
		t.Errorf("conformance: %v", err)
	case report.OK:
		t.Logf("conformance:\n%s", report)
	default:
		t.Errorf("conformance:\n%s", report)
	}
}

func (s *suite) start(opts rpc.Options) Check {
	ctx, cancel := context.WithTimeout(s.ctx, max(s.Timeout, minStartTimeout))
	defer cancel()
	process, err := rpc.Start(ctx, opts)
	if err != nil {
		s.halted = "the plugin did not start"
		return failed(err)
	}
	s.process, s.impl = process, process
	return pass("it shakes hands and takes its settings")
}

func (s *suite) exit() Check {
	ctx, cancel := context.WithTimeout(s.ctx, exitTimeout)
	defer cancel()
	if err := s.process.HangUp(ctx); err != nil {
		s.process.Kill()
		return failed(err)
	}
	return pass("it exits when its standard input ends")
}

func newSuite(ctx context.Context, opts Options) (*suite, error) {
	if opts.Identity == "" {
		return nil, interceptor.Errorf(interceptor.Invalid, "the conformance suite needs an identity").
			WithHint("set Options.Identity")
	}
	opts.Timeout = cmp.Or(opts.Timeout, defaultTimeout)
	s := &suite{Options: opts, report: &Report{OK: true, Identity: opts.Identity}}
	s.ctx, s.abort = context.WithCancelCause(ctx)
	return s, nil
}

func (s *suite) finish() (*Report, error) {
	defer s.abort(nil)
	if err := context.Cause(s.ctx); err != nil {
		return nil, err
	}
	s.report.Algorithm = s.algorithm
	return s.report, nil
}
