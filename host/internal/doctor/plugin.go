package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/conformance"
)

// A PluginCheck runs the conformance suite on a configured interceptor. Unlike
// the doctor it signs, and each of its signatures is recorded.
type PluginCheck struct {
	Router *plugin.Router
	Keys   *keys.Keys
	Signer *signer.Signer
	// Claims and Metadata stand in for a caller's.
	Claims, Metadata map[string]string
}

// Run checks the named interceptor. An empty identity means a pinned one that
// the interceptor covers.
func (c *PluginCheck) Run(ctx context.Context, name, identity string) (*conformance.Report, error) {
	route, err := c.routeNamed(name)
	if err != nil {
		return nil, err
	}
	if identity == "" {
		identity, err = c.chooseIdentity(ctx, route)
	} else {
		err = registry.CheckIdentity(identity)
	}
	if err != nil {
		return nil, err
	}
	asked, _ := c.Router.RoutesFor(identity)
	at := slices.Index(asked, route)
	if at < 0 {
		return nil, interceptor.Errorf(interceptor.Invalid, "interceptor %s is never asked about %q", name, identity).
			WithHint("pass an identity that is routed to it; sealhost plugin list shows the patterns")
	}
	later := slices.DeleteFunc(slices.Clone(asked[at+1:]), func(r *plugin.Route) bool { return !r.MayVeto() })
	trial := &signer.Trial{Signer: c.Signer, Identity: identity, Route: route, Others: slices.Concat(asked[:at], later)}
	anotherMaySign := at < len(asked)-1 || slices.ContainsFunc(asked[:at], func(r *plugin.Route) bool {
		yes, _ := r.Impl.CanSign(ctx, caller.Request(ctx, identity, "", ""))
		return yes
	})
	opts := conformance.Options{
		Identity: identity, Opaque: route.Opaque, MayOnlyVeto: anotherMaySign,
		Caller: caller.Of(ctx), Claims: c.Claims, Metadata: c.Metadata, Record: trial.Record,
	}
	key, unusable := c.blobKey(ctx, identity)
	if unusable != nil {
		opts.NoSign = unusable.Error()
	} else if route.Bundled == "remote" && !audit.Limits(key.Usage) {
		// To the server a test is a blob like any other.
		opts.NoSign = fmt.Sprintf("the key of %q has no purpose yet, "+
			"and a test would make it one for blobs on the server", identity)
	}
	if key != nil {
		if err := trial.CheckOpaque(key); err != nil {
			return nil, err
		}
		if !key.Opaque() {
			opts.Key = &interceptor.PublicKey{SPKI: key.SPKI, Algorithm: key.Algorithm}
		}
	}
	report, err := runSuite(ctx, route, opts)
	// One that only vetoes needs no key, so this could not be known before.
	if err == nil && key == nil && report.Claimed {
		return nil, unusable
	}
	return report, err
}

func runSuite(ctx context.Context, route *plugin.Route, opts conformance.Options) (*conformance.Report, error) {
	if route.Process == nil {
		return conformance.Run(ctx, route.Impl, opts)
	}
	opts.Timeout = route.Process.Timeout()
	return conformance.RunPlugin(ctx, route.Start, opts)
}

func (c *PluginCheck) routeNamed(name string) (*plugin.Route, error) {
	var names []string
	for _, route := range c.Router.Routes() {
		if route.Name == name {
			return route, nil
		}
		names = append(names, route.Name)
	}
	return nil, interceptor.Errorf(interceptor.NotFound, "no interceptor is named %q", name).
		WithHint("use one of: %s; or name the configuration with --config", strings.Join(slices.Compact(names), ", "))
}

// blobKey returns the identity's active key, if it has one, and the reason why
// that may not sign a blob, if there is one. It pins nothing.
func (c *PluginCheck) blobKey(ctx context.Context, identity string) (*registry.Key, error) {
	ring, err := c.Keys.Registry().Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	if _, err = c.Keys.ForSigning(ctx, identity, interceptor.Blob); err == nil {
		err = (&signer.Trial{Signer: c.Signer, Identity: identity}).CheckUnguarded(ctx)
	}
	return ring.Active(), err
}

// chooseIdentity prefers a pinned identity that the route claims, and among
// those one that may sign blobs.
func (c *PluginCheck) chooseIdentity(ctx context.Context, route *plugin.Route) (string, error) {
	identities, err := c.Keys.Registry().Identities(ctx)
	if err != nil {
		return "", err
	}
	const signsBlobs, claimed = 1, 2
	best, bestRank := "", -1
	for _, identity := range identities {
		asked, _ := c.Router.RoutesFor(identity)
		key, unusable := c.blobKey(ctx, identity)
		if key == nil || !slices.Contains(asked, route) {
			continue
		}
		rank := 0
		if unusable == nil {
			rank += signsBlobs
		}
		// An error counts as a claim, so that the report shows it.
		yes, err := route.Impl.CanSign(ctx, caller.Request(ctx, identity, "", ""))
		if yes || (err != nil && interceptor.KindOf(err) != interceptor.Denied) {
			rank += claimed
		}
		if rank == signsBlobs+claimed {
			return identity, nil
		}
		if rank > bestRank {
			best, bestRank = identity, rank
		}
	}
	if best == "" {
		return "", interceptor.Errorf(interceptor.NotFound, "no pinned identity is routed to interceptor %s",
			route.Name).
			WithHint("run sealhost key generate ID or sealhost key pin ID first; " +
				"for an interceptor that only vetoes, pass --identity ID")
	}
	return best, nil
}
