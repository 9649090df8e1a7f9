package plugin_test

import (
	"context"
	"testing"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A lagging back end says no the first time that it is asked.
type lagging struct {
	*hosttest.Backend
	asked bool
}

func (l *lagging) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	if !l.asked {
		l.asked = true
		return false, nil
	}
	return l.Backend.CanSign(ctx, req)
}

func TestAKeyThatShowsLateSigns(t *testing.T) {
	t.Parallel()
	backend := &lagging{Backend: hosttest.NewBackend()}
	backend.Put("kms-k", hosttest.NewKey())
	r := plugin.New([]*plugin.Route{{Name: "kms", Patterns: []string{"kms-*"}, Impl: backend}}, nil)
	route, err := r.Signer(t.Context(), &interceptor.Request{Identity: "kms-k"})
	testkit.OK(t, err)
	hosttest.Equal(t, "the route", route.Name, "kms")
}
