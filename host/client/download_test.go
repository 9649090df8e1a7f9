package client_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/interceptor"
)

func TestOnlyTheServersNotFoundIsAboutTheEvidence(t *testing.T) {
	t.Parallel()
	for _, a := range []struct {
		status int
		body   string
		want   interceptor.Kind
	}{
		{404, `{"kind": "not_found"}`, interceptor.NotFound},
		{404, `<html>`, interceptor.Invalid},
		{403, `{"kind": "denied"}`, interceptor.Invalid},
		{429, `{"kind": "throttled"}`, interceptor.Unavailable},
		{502, `{"kind": "invalid"}`, interceptor.Unavailable},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, a.body, a.status) }))
		_, err := client.Download(t.Context(), server.URL, 99)
		server.Close()
		if got := interceptor.KindOf(err); got != a.want {
			t.Errorf("%d %s: got %q, want %q", a.status, a.body, got, a.want)
		}
	}
}
