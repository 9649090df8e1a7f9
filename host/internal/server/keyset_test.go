package server

import (
	"net/http"
	"slices"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/go-jose/go-jose/v4"

	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestKeySetKeepsRetiredKeysAndDropsRevokedOnes(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	want := func(keyIDs ...string) {
		t.Helper()
		var set jose.JSONWebKeySet
		testkit.OK(t, json.Unmarshal([]byte(r.want(http.StatusOK, "", "GET /v1/identity/tokens/jwks.json").body), &set))
		var got []string
		for _, key := range set.Keys {
			got = append(got, key.KeyID)
		}
		if !slices.Equal(got, keyIDs) {
			t.Errorf("the set has %v, want %v", got, keyIDs)
		}
	}
	generate := func(opts keys.Options) string {
		return testkit.Must(r.cli.Keys.Generate(t.Context(), "tokens", opts)).ID
	}
	r.want(http.StatusNotFound, "", "GET /v1/identity/tokens/jwks.json")
	r.want(http.StatusBadRequest, "", "GET /v1/identity/a%20b/jwks.json")
	first := generate(keys.Options{})
	second := generate(keys.Options{Rotate: true, Algorithm: interceptor.ECDSAP521})
	want(second, first)
	generate(keys.Options{Rotate: true, Algorithm: interceptor.MLDSA65})
	generate(keys.Options{Rotate: true, Algorithm: interceptor.Ed25519, Usage: []interceptor.Purpose{interceptor.Certificate}})
	want(second, first)
	testkit.Must(r.cli.RevokeKey(t.Context(), "tokens", first, ""))
	want(second)
	testkit.Must(r.cli.RevokeKey(t.Context(), "tokens", second, ""))
	want()
}
