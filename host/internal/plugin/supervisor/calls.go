package supervisor

import (
	"context"
	"errors"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// minGenerateTimeout allows for an HSM's search for RSA primes.
const minGenerateTimeout = 2 * time.Minute

// forward runs a method of the client under the plugin's timeout.
func forward[Req, Resp any](
	ctx context.Context, p *Plugin, m method, do func(*rpc.Client, context.Context, Req) (Resp, error), req Req,
) (Resp, error) {
	return call(ctx, p, p.timeout, m, func(ctx context.Context, c *rpc.Client) (Resp, error) { return do(c, ctx, req) })
}

// CanSign implements [interceptor.Interceptor].
func (p *Plugin) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	return forward(ctx, p, canSign, (*rpc.Client).CanSign, req)
}

// Sign implements [interceptor.Interceptor].
func (p *Plugin) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	return call(ctx, p, p.timeout+p.SignWait, sign,
		func(ctx context.Context, c *rpc.Client) (*interceptor.Signature, error) { return c.Sign(ctx, req) })
}

// SignIfCan is [rpc.Client.SignIfCan]. Both calls then share one timeout, so a
// plugin that has longer for Sign is never asked this way.
func (p *Plugin) SignIfCan(
	ctx context.Context, req *interceptor.SignRequest,
) (yes bool, sig *interceptor.Signature, err error) {
	if p.SignWait > 0 {
		return false, nil, interceptor.ErrNotImplemented
	}
	r, err := p.acquire(ctx)
	if err != nil {
		return false, nil, err
	}
	start := time.Now()
	bounded, cancel := bound(ctx, p.timeout)
	defer cancel()
	yes, sig, err = r.SignIfCan(bounded, req)
	if errors.Is(err, interceptor.ErrNotImplemented) {
		return false, nil, err
	}
	// A no may come from memory. A timeout may be the back end's.
	m := canSign
	if yes || errors.Is(err, context.DeadlineExceeded) {
		m = sign
	}
	return yes, sig, p.noteEnd(ctx, r, m, start, p.timeout, err)
}

// CanVerify implements [interceptor.Interceptor].
func (p *Plugin) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	return forward(ctx, p, canVerify, (*rpc.Client).CanVerify, req)
}

// Verify implements [interceptor.Interceptor].
func (p *Plugin) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	return forward(ctx, p, verify, (*rpc.Client).Verify, req)
}

// PublicKey implements [interceptor.PublicKeyer].
func (p *Plugin) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	return forward(ctx, p, publicKey, (*rpc.Client).PublicKey, req)
}

// GenerateKey implements [interceptor.KeyGenerator].
func (p *Plugin) GenerateKey(ctx context.Context, req *interceptor.GenerateRequest) (*interceptor.PublicKey, error) {
	return call(ctx, p, max(p.timeout, minGenerateTimeout), generateKey,
		func(ctx context.Context, c *rpc.Client) (*interceptor.PublicKey, error) {
			return c.GenerateKey(ctx, req)
		})
}

// Put implements [interceptor.Sink].
func (p *Plugin) Put(ctx context.Context, req *interceptor.PutRequest) error {
	_, err := call(ctx, p, p.timeout, put, func(ctx context.Context, c *rpc.Client) (struct{}, error) {
		return struct{}{}, c.Put(ctx, req)
	})
	return err
}

// List implements [interceptor.Sink].
func (p *Plugin) List(ctx context.Context, req *interceptor.ListRequest) (*interceptor.Listing, error) {
	return forward(ctx, p, list, (*rpc.Client).List, req)
}

// Get implements [interceptor.Sink].
func (p *Plugin) Get(ctx context.Context, req *interceptor.GetRequest) ([]byte, error) {
	return forward(ctx, p, get, (*rpc.Client).Get, req)
}
