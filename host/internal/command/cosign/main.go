// Package cosign answers one call of cosign's plugin protocol.
package cosign

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/sigstore/sigstore/pkg/signature/kms/cliplugin/common"

	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/interceptor"
)

const usage = `cosign runs this program. Put its folder on PATH, and then:

  cosign sign-blob --key sealhost://ID FILE

It reads the same variables as sealhost, such as SEALHOST_SERVER and SEALHOST_CONFIG.`

// timeToAnswer is kept from cosign's deadline, at which it kills this process,
// for recording the failure and telling of it.
const timeToAnswer = time.Second

// Main answers the call that the arguments hold, and exits if it fails.
func Main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	answer, err := run(session.WhileParentLives(ctx), os.Args[1], os.Args[2], os.Stdin)
	if err != nil {
		answer = &common.PluginResp{ErrorMessage: session.ErrorText(err)}
	}
	if json.MarshalWrite(os.Stdout, answer) != nil || err != nil {
		os.Exit(1)
	}
}

func run(ctx context.Context, version, arguments string, message io.Reader) (*common.PluginResp, error) {
	if version != common.ProtocolVersion {
		return nil, interceptor.Errorf(interceptor.Unsupported,
			"cosign speaks version %.20q of the plugin protocol, and this program %s", version, common.ProtocolVersion).
			WithHint("upgrade sealhost")
	}
	var args common.PluginArgs
	if err := json.Unmarshal([]byte(arguments), &args); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "reading cosign's request: %w", err)
	}
	if args.InitOptions == nil || args.MethodArgs == nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "cosign's request names no key or no method")
	}
	p, err := newPlugin(args.InitOptions)
	if err != nil {
		return nil, err
	}
	if p.session, err = openSession(); err != nil {
		return nil, err
	}
	defer p.session.Close()

	if deadline := deadlineOf(&args); deadline != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-timeToAnswer))
		defer cancel()
	}
	answer, err := p.call(ctx, args.MethodArgs, message)
	// A back end's copy of the deadline can pass a moment before this one.
	if deadline, ok := ctx.Deadline(); ok && err != nil && time.Until(deadline) < timeToAnswer/10 {
		return nil, interceptor.Errorf(interceptor.Unavailable, "cosign's time ran out: %w", err).
			WithHint("give cosign a longer --timeout")
	}
	return answer, err
}

func deadlineOf(args *common.PluginArgs) *time.Time {
	if sign := args.SignMessage; sign != nil && sign.SignOptions != nil &&
		sign.SignOptions.RPCOptions.CtxDeadline != nil {
		return sign.SignOptions.RPCOptions.CtxDeadline
	}
	return args.InitOptions.CtxDeadline
}

func openSession() (*session.Session, error) {
	flags := session.Flags{Beside: true}
	opts, err := flags.Workspace(os.Stderr)
	if err != nil {
		return nil, err
	}
	return flags.Open(opts, os.Stderr)
}
