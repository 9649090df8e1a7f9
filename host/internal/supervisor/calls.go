package supervisor

import (
	"context"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// minGenerateTimeout allows for an HSM's search for RSA primes.
const minGenerateTimeout = 2 * time.Minute

// forward runs a method of the client under the plugin's timeout.
func forward[Req, Resp any](ctx context.Context, p *Plugin, work bool, method func(*rpc.Client, context.Context, Req) (Resp, error), req Req) (Resp, error) {
	return call(ctx, p, p.timeout, work, func(ctx context.Context, c *rpc.Client) (Resp, error) { return method(c, ctx, req) })
}

// CanSign implements [interceptor.Interceptor].
func (p *Plugin) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	return forward(ctx, p, false, (*rpc.Client).CanSign, req)
}

// Sign implements [interceptor.Interceptor].
func (p *Plugin) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	return forward(ctx, p, true, (*rpc.Client).Sign, req)
}

// CanVerify implements [interceptor.Interceptor].
func (p *Plugin) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	return forward(ctx, p, false, (*rpc.Client).CanVerify, req)
}

// Verify implements [interceptor.Interceptor].
func (p *Plugin) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	return forward(ctx, p, true, (*rpc.Client).Verify, req)
}

// PublicKey implements [interceptor.PublicKeyer].
func (p *Plugin) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	return forward(ctx, p, false, (*rpc.Client).PublicKey, req)
}

// GenerateKey implements [interceptor.KeyGenerator].
func (p *Plugin) GenerateKey(ctx context.Context, req *interceptor.GenerateRequest) (*interceptor.PublicKey, error) {
	return call(ctx, p, max(p.timeout, minGenerateTimeout), true, func(ctx context.Context, c *rpc.Client) (*interceptor.PublicKey, error) {
		return c.GenerateKey(ctx, req)
	})
}

// Put implements [interceptor.Sink].
func (p *Plugin) Put(ctx context.Context, req *interceptor.PutRequest) error {
	_, err := call(ctx, p, p.timeout, true, func(ctx context.Context, c *rpc.Client) (struct{}, error) {
		return struct{}{}, c.Put(ctx, req)
	})
	return err
}

// List implements [interceptor.Sink].
func (p *Plugin) List(ctx context.Context, req *interceptor.ListRequest) (*interceptor.Listing, error) {
	return forward(ctx, p, true, (*rpc.Client).List, req)
}

// Get implements [interceptor.Sink].
func (p *Plugin) Get(ctx context.Context, req *interceptor.GetRequest) ([]byte, error) {
	return forward(ctx, p, true, (*rpc.Client).Get, req)
}
