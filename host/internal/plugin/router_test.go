package plugin_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func backendWith(identities ...string) *hosttest.Backend {
	b := hosttest.NewBackend()
	for _, identity := range identities {
		b.Put(identity, hosttest.NewKey())
	}
	return b
}

// fourCalls hides all of an interceptor but the calls that each must have.
type fourCalls struct{ interceptor.Interceptor }

func request(identity string) *interceptor.Request { return &interceptor.Request{Identity: identity} }

func TestTheFirstYesSigns(t *testing.T) {
	t.Parallel()
	r := plugin.New([]*plugin.Route{
		backendWith("any").Route("all"),
		backendWith("prod-a", "prod-a@pqc", "dev").Route("first", "prod-?"),
		backendWith("prod-a", "prod-b").Route("second", "prod-?"),
	}, backendWith("dev", "prod-c").Fallback())
	for identity, want := range map[string]string{"any": "all", "prod-a": "first", "prod-a@pqc": "first", "prod-b": "second", "dev": "pem"} {
		hosttest.Equal(t, "the signer of "+identity, testkit.Must(r.Signer(t.Context(), request(identity))).Name, want)
		route, _, err := r.CurrentKey(t.Context(), request(identity))
		testkit.OK(t, err)
		hosttest.Equal(t, "the holder of "+identity, route.Name, want)
	}
	_, err := r.Signer(t.Context(), request("prod-c"))
	hosttest.WantError(t, err, interceptor.NotFound, `interceptor first: the back end has no key for "prod-c"`)
}

func TestAnErrorEndsTheRouting(t *testing.T) {
	t.Parallel()
	for _, kind := range []interceptor.Kind{interceptor.Denied, interceptor.Unavailable, interceptor.NotFound} {
		policy, hsm := backendWith(), backendWith("k")
		policy.Asks.Fail(interceptor.Errorf(kind, "no"))
		hsm.Asks.Fail(errors.New("the next one was asked"))
		r := plugin.New([]*plugin.Route{policy.Route("policy"), hsm.Route("hsm", "k")}, backendWith("dev").Fallback())
		for _, identity := range []string{"k", "dev"} {
			route, err := r.Signer(t.Context(), request(identity))
			hosttest.WantError(t, err, kind, "interceptor policy: no")
			hosttest.Equal(t, "the route at fault", route.Name, "policy")
		}
	}
}

func TestAPolicyAfterTheSignerIsAskedButNoBundledBackEnd(t *testing.T) {
	t.Parallel()
	dead, policy := backendWith(), backendWith()
	dead.Asks.Fail(errors.New("the spare was asked"))
	r := plugin.New([]*plugin.Route{
		backendWith("k").Route("hsm", "k"), {Name: "spare", Bundled: "vault", Impl: dead}, policy.Route("policy"),
	}, nil)
	hosttest.Equal(t, "the signer", testkit.Must(r.Signer(t.Context(), request("k"))).Name, "hsm")
	for _, kind := range []interceptor.Kind{interceptor.Denied, interceptor.Unavailable} {
		policy.Asks.Fail(interceptor.Errorf(kind, "no"))
		route, err := r.Signer(t.Context(), request("k"))
		hosttest.WantError(t, err, kind, "interceptor policy: no")
		hosttest.Equal(t, "the route at fault", route.Name, "policy")
	}
}

func TestABundledBackEndWithoutPatternsMakesTheKeys(t *testing.T) {
	t.Parallel()
	r := plugin.New([]*plugin.Route{
		backendWith().Route("policy"), {Name: "kms", Bundled: "awskms", Impl: backendWith()},
	}, backendWith().Fallback())
	route, _, err := r.Generate(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.Ed25519})
	testkit.OK(t, err)
	hosttest.Equal(t, "the maker", route.Name, "kms")
}

func TestABundledBackEndWithoutPatternsGetsNoIdentityOfAnother(t *testing.T) {
	t.Parallel()
	r := plugin.New([]*plugin.Route{
		{Name: "files", Bundled: "pem", Impl: backendWith("hsm-a", "dev")},
		{Name: "hsm", Bundled: "pkcs11", Patterns: []string{"hsm-*"}, Impl: backendWith()},
	}, nil)
	hosttest.Equal(t, "the signer of dev", testkit.Must(r.Signer(t.Context(), request("dev"))).Name, "files")
	_, err := r.Signer(t.Context(), request("hsm-a"))
	hosttest.WantError(t, err, interceptor.NotFound, "interceptor hsm")
}

func TestAVetoHasNoSayInWhereAKeyIs(t *testing.T) {
	t.Parallel()
	policy := backendWith()
	policy.Asks.Fail(interceptor.Errorf(interceptor.Denied, "no"))
	r := plugin.New([]*plugin.Route{{Name: "policy", Patterns: []string{"k"}, Impl: fourCalls{policy}}, backendWith().Route("hsm", "k")}, nil)
	route, made, err := r.Generate(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.Ed25519})
	testkit.OK(t, err)
	hosttest.Equal(t, "the maker", route.Name, "hsm")
	_, has, err := r.CurrentKey(t.Context(), request("k"))
	testkit.OK(t, err)
	hosttest.Equal(t, "the key", interceptor.KeyID(has.SPKI), interceptor.KeyID(made.SPKI))
}

func TestACoveredIdentityNeverFallsBack(t *testing.T) {
	t.Parallel()
	r := plugin.New([]*plugin.Route{{Name: "hsm", Patterns: []string{"k"}, Impl: fourCalls{backendWith()}}}, backendWith("k").Fallback())
	_, err := r.Signer(t.Context(), request("k"))
	hosttest.WantError(t, err, interceptor.NotFound, "never falls back")
	_, _, err = r.Generate(t.Context(), &interceptor.GenerateRequest{Identity: "k", Algorithm: interceptor.Ed25519})
	hosttest.WantError(t, err, interceptor.Unsupported, "sealhost key pin k")
}

// load starts no process: a plugin is started by its first call.
func load(t *testing.T, cfg *config.Config) *plugin.Router {
	launcher := testkit.Must(plugin.NewLauncher(cfg, "", t.TempDir(), hclog.NewNullLogger()))
	t.Cleanup(launcher.Close)
	return testkit.Must(plugin.Load(cfg, launcher))
}

func TestAllowPEM(t *testing.T) {
	t.Parallel()
	for _, allow := range []*bool{nil, new(true)} {
		route := testkit.Must(load(t, &config.Config{Registry: config.Registry{AllowPEM: allow}}).Signer(t.Context(), request("typo")))
		hosttest.Equal(t, "the signer is pem", route.IsPEM(), true)
	}
	r := load(t, &config.Config{Registry: config.Registry{AllowPEM: new(false)}})
	testkit.OK(t, r.Register("hsm", backendWith("prod"), []string{"prod"}))
	hosttest.Equal(t, "interceptors", len(r.Describe()), 1)
	hosttest.Equal(t, "the signer of prod", testkit.Must(r.Signer(t.Context(), request("prod"))).Name, "hsm")
	_, signErr := r.Signer(t.Context(), request("typo"))
	_, _, pinErr := r.CurrentKey(t.Context(), request("typo"))
	_, _, generateErr := r.Generate(t.Context(), &interceptor.GenerateRequest{Identity: "typo"})
	for _, err := range []error{signErr, pinErr, generateErr} {
		hosttest.WantError(t, err, interceptor.Denied, "allow_pem = false")
	}
}

func TestRegister(t *testing.T) {
	t.Parallel()
	r := load(t, &config.Config{})
	testkit.OK(t, r.Register("a", backendWith(), nil))
	testkit.OK(t, r.Register("b", backendWith(), []string{"k"}))
	hosttest.WantError(t, r.Register("a", backendWith(), nil), interceptor.Invalid, "already an interceptor")
	hosttest.WantError(t, r.Register("c", backendWith(), []string{"["}), interceptor.Invalid, "pattern")
	var order []string
	for _, d := range r.Describe() {
		order = append(order, d.Name)
	}
	hosttest.Equal(t, "the order", strings.Join(order, " "), "a b pem")
}

func TestOnlyTheLastKeeperIsLeftUnasked(t *testing.T) {
	t.Parallel()
	r := plugin.New([]*plugin.Route{
		backendWith("a1", "b").Route("first", "a*", "b"),
		backendWith().Route("policy"),
		backendWith("a1", "a2").Route("last", "a*"),
	}, backendWith("dev").Fallback())
	for identity, want := range map[string]string{"a1": "first", "b": "first", "a2": "last", "a3": "last", "dev": "pem"} {
		route, unasked, err := r.Candidate(t.Context(), request(identity))
		testkit.OK(t, err)
		hosttest.Equal(t, "the route for "+identity, route.Name, want)
		hosttest.Equal(t, "it is unasked about "+identity, unasked, want == "last")
	}
	vetoLast := plugin.New([]*plugin.Route{backendWith().Route("hsm", "k"), backendWith().Route("policy")}, nil)
	_, unasked, err := vetoLast.Candidate(t.Context(), request("k"))
	hosttest.WantError(t, err, interceptor.NotFound, "has no key")
	hosttest.Equal(t, "a route without patterns is unasked", unasked, false)
}
