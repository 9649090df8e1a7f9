package p11

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// freshFor is how long a search takes a token as it was. A signature never does: the
// host judges each one.
const freshFor = time.Second

// A Service has the keys.
type Service interface {
	ListKeys(ctx context.Context) ([]api.Key, error)
	api.Keyrings
	Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error)
}

// A Helper is safe for concurrent use, once its fields are set.
type Helper struct {
	// Open is called for each request, so that a wrong setting is that request's error.
	Open func() (Service, error)
	// Program is the name of the one that loaded the module.
	Program string
	// Only, if set, is the one identity that is a token.
	Only string
	// Report is told why a request failed, since programs print no more than a code.
	Report func(error)

	tokens sync.Map // by identity
	listed atomic.Pointer[listing]
	hinted sync.Once
	// working is held for reading while a request is worked on.
	working sync.RWMutex
}

type listing struct {
	identities []string
	at         time.Time
}

// serveLine answers the requests on one line, until that ends.
func (h *Helper) serveLine(ctx context.Context, line io.ReadWriter) {
	for in := bufio.NewReader(line); ; {
		req, err := readRequest(in)
		if err != nil {
			return
		}
		h.working.RLock()
		a, err := h.answer(ctx, req)
		h.working.RUnlock()
		if ctx.Err() != nil && err != nil {
			return // the module starts another helper, if it still wants an answer
		}
		if err != nil {
			a = answer{}
		}
		if writeAnswer(line, h.explain(err), a) != nil {
			return
		}
	}
}

// explain reports an error, and returns its code.
func (h *Helper) explain(err error) code {
	if expected, ok := errors.AsType[code](err); ok || err == nil {
		return expected
	}
	h.Report(err)
	if f, ok := errors.AsType[failure](err); ok {
		return f.code
	} else if interceptor.KindOf(err) == interceptor.Denied {
		return ckrFunctionRejected
	}
	return ckrFunctionFailed
}

func (h *Helper) answer(ctx context.Context, req *request) (answer, error) {
	service, err := h.Open()
	switch {
	case err != nil:
		return answer{}, err
	case req.operation == listTokens:
		identities, err := h.list(ctx, service)
		return answer{len(identities), []byte(strings.Join(identities, "\x00") + "\x00")}, err
	case req.operation == nameToken:
		return answer{bytes: []byte(serialAndLabel(req.identity))}, nil
	}
	t, err := h.token(ctx, service, req.identity, req.operation == find)
	if err != nil {
		return answer{}, err
	}
	var a answer
	switch req.operation {
	case listMechanisms:
		a.bytes = ulongs(t.mechanisms()...)
	case describeMechanism:
		a.bytes, err = t.describe(req.kind)
	case find:
		a.bytes, err = t.find(req.data)
		// Java passes over a key without a chain, and would only say that the alias is unknown.
		if h.isJava() && len(t.key.X509) == 0 {
			h.hint(format.CheckHasX509(t.identity, t.key))
		}
	case read:
		a.bytes, err = t.read(req.object, req.kind)
	case begin, absorb, sign:
		a, err = h.advance(ctx, service, t, req)
	default:
		err = ckrArgumentsBad
	}
	return a, err
}

func (h *Helper) isJava() bool {
	return slices.Contains([]string{"java", "jarsigner", "keytool"}, h.Program)
}

// hint reports the first thing that is no failure here, but will be one in the program.
func (h *Helper) hint(err error) { h.hinted.Do(func() { h.Report(err) }) }

// list returns the identities that are tokens.
func (h *Helper) list(ctx context.Context, service Service) ([]string, error) {
	if h.Only != "" {
		_, err := h.token(ctx, service, h.Only, true)
		return []string{h.Only}, err
	}
	if last := h.listed.Load(); last != nil && time.Since(last.at) < freshFor {
		return last.identities, nil
	}
	keys, err := service.ListKeys(ctx)
	if err != nil {
		return nil, err
	}
	now := &listing{at: time.Now()}
	for _, k := range keys {
		isHeld, isFree := k.Backend != "", k.Purpose == "" || k.Purpose == string(interceptor.Blob)
		if k.Status == registry.Active && isHeld && isFree && checkUsable(k.Identity, k.Key) == nil {
			h.tokens.Store(k.Identity, h.newToken(k.Identity, k.Key))
			now.identities = append(now.identities, k.Identity)
		}
	}
	if len(now.identities) == 0 {
		h.hint(invalid("there is no identity that signs blobs, so the module has no token").
			WithHint("give %s the variables with which sealhost key list shows one, such as SEALHOST_SERVER",
				h.Program))
	} else if len(now.identities) > 1 && h.isJava() {
		h.hint(invalid("there are %d tokens, and Java takes %q by default", len(now.identities), now.identities[0]).
			WithHint("choose one with SEALHOST_IDENTITY"))
	}
	h.listed.Store(now)
	return now.identities, nil
}

func (h *Helper) token(ctx context.Context, service Service, identity string, fresh bool) (*token, error) {
	if last, ok := h.tokens.Load(identity); ok && (!fresh || time.Since(last.(*token).at) < freshFor) {
		return last.(*token), nil
	}
	key, err := api.ActiveKey(ctx, service, identity)
	if err == nil {
		err = checkUsable(identity, key)
	}
	if err != nil {
		return nil, err
	}
	t := h.newToken(identity, key)
	h.tokens.Store(identity, t)
	return t, nil
}

func checkUsable(identity string, key *registry.Key) error {
	if !key.Allows(interceptor.Blob) {
		return invalid("the key of %q signs no blobs", identity).
			WithHint("make another with: sealhost key generate ID --usage blob")
	}
	return key.Algorithm.CheckClassical()
}

// serialAndLabel ends a name that is too long for a label with a part of its hash, after a
// character that no identity has.
func serialAndLabel(identity string) string {
	const maxLabel, hashDigits = 32, 12
	serial := fmt.Sprintf("%.8x", sha256.Sum256([]byte(identity)))
	if len(identity) <= maxLabel {
		return serial + identity
	}
	return serial + identity[:maxLabel-hashDigits-1] + "~" + serial[:hashDigits]
}
