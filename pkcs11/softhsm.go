package pkcs11

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/interceptor"
)

const lockPoll = 2 * time.Millisecond

// takeTurn makes processes that share a SoftHSM configuration log in one at a
// time, by a lock on that file. SoftHSM empties and rewrites the token's file
// at each login, and a process that starts just then finds no token.
func takeTurn(ctx context.Context, module string) (done func(), err error) {
	config := os.Getenv("SOFTHSM2_CONF")
	if config == "" || !strings.Contains(filepath.Base(module), "softhsm") {
		return func() {}, nil
	}
	lock := flock.New(config, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, lockPoll); errors.Is(err, fs.ErrNotExist) {
		return nil, interceptor.Errorf(interceptor.Invalid, "SOFTHSM2_CONF names %q, which does not exist", config).
			WithHint("correct the variable, or make a token with sealhost softhsm init")
	} else if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "waiting for a turn to log in to SoftHSM: %w", err)
	}
	return func() { _ = lock.Close() }, nil
}
