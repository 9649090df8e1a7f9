package pkcs11

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/interceptor"
)

const lockPoll = 2 * time.Millisecond

// lockSoftHSM makes processes that share a SoftHSM configuration log in one at a
// time, by a lock on that file. SoftHSM empties and rewrites the token's file
// at each login, and a process that starts just then finds no token.
func lockSoftHSM(ctx context.Context, module string) (done func(), err error) {
	config := os.Getenv("SOFTHSM2_CONF")
	if config == "" || !strings.Contains(filepath.Base(module), "softhsm") {
		return func() {}, nil
	}
	// NFS locks only a file that is open for writing. A local disk also locks
	// one that this user may only read.
	lock := flock.New(config, flock.SetFlag(os.O_RDWR))
	_, err = lock.TryLockContext(ctx, lockPoll)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		lock = flock.New(config, flock.SetFlag(os.O_RDONLY))
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, invalid("SOFTHSM2_CONF names %q, which does not exist", config).
			WithHint("correct the variable, or make a token with sealhost softhsm init")
	} else if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "waiting for a turn to log in to SoftHSM: %w", err).
			WithHint("look for a stopped process that holds %s; on NFS that file must be writable", config)
	}
	return func() { _ = lock.Close() }, nil
}
