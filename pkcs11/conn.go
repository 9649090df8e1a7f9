package pkcs11

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"
	"golang.org/x/sync/semaphore"

	"github.com/sealhost/sealhost/interceptor"
)

// loading is held to open or close a connection. It is one lock for the whole
// process because a library's C_Initialize and C_Finalize are.
var loading = semaphore.NewWeighted(1)

// A conn is one login to one token.
type conn struct {
	module string // the library's path
	as     login
	pins   *pinGuard

	lib    *library
	slot   cryptoki.SlotID
	info   cryptoki.TokenInfo
	logOut func() error
	// pool has a unit for each session that only signs.
	pool     *semaphore.Weighted
	poolSize int64

	// searching guards session and matched. It is taken before pool.
	searching *semaphore.Weighted
	session   cryptoki.SessionHandle
	// matched has the ID that a trial signature has shown for a private key, so that a probe makes no more.
	matched map[cryptoki.ObjectHandle]string

	// signing has a unit for each session that can sign: the pool's, and session.
	// Signatures queue here for whichever is free first. It is taken before both.
	signing *semaphore.Weighted

	mu   sync.Mutex
	keys map[URI]*key
	idle []cryptoki.SessionHandle // those of the pool that are open
}

// connect needs the loading lock.
func connect(config Config, l login, pins *pinGuard) (*conn, error) {
	if l.token.Label == "" && l.token.Serial == "" {
		return nil, invalid("the token has neither a label nor a serial number to select it by")
	}
	lib, err := loadLibrary(config.Path)
	if err != nil {
		return nil, invalid("loading the PKCS#11 module: %w", err).
			WithHint("check the setting module, and that the libraries it needs are installed")
	}
	c := &conn{
		module: config.Path, as: l, pins: pins, lib: lib, searching: semaphore.NewWeighted(1), keys: map[URI]*key{},
		matched: map[cryptoki.ObjectHandle]string{},
	}
	if config.InitArgs == "" {
		err = c.login(config.Path)
	} else {
		err = c.loginWith(config.Path, config.InitArgs)
	}
	if err != nil {
		_ = c.close()
		return nil, err
	}
	sessions := uint(config.MaxSessions)
	for _, limit := range []uint{c.info.MaxSessionCount, c.info.MaxRwSessionCount} {
		if limit != cryptoki.CK_EFFECTIVELY_INFINITE {
			sessions = min(sessions, limit)
		}
	}
	if sessions <= reservedSessions {
		_ = c.close()
		return nil, interceptor.Errorf(interceptor.Unsupported, "token %v allows %d sessions, and %d are needed",
			l.token, sessions, reservedSessions+1)
	}
	c.poolSize = int64(sessions - reservedSessions)
	c.pool, c.signing = semaphore.NewWeighted(c.poolSize), semaphore.NewWeighted(c.poolSize+1)
	if c.session, err = c.openSession(); err != nil {
		_ = c.close()
		return nil, err
	}
	return c, nil
}

func (c *conn) openSession() (cryptoki.SessionHandle, error) {
	flags := uint(cryptoki.CKF_SERIAL_SESSION)
	if c.info.Flags&cryptoki.CKF_WRITE_PROTECTED == 0 {
		flags |= cryptoki.CKF_RW_SESSION
	}
	session, err := c.lib.OpenSession(c.slot, flags)
	if err != nil {
		return cryptoki.CK_INVALID_HANDLE, explain(gave("C_OpenSession", err), "opening token %v", c.as.token)
	}
	return session, nil
}

func (c *conn) closeSession(session cryptoki.SessionHandle) {
	if session != cryptoki.CK_INVALID_HANDLE {
		_ = c.lib.CloseSession(session) // it fails if the token is gone
	}
}

// checkReachable tells a token that has no such key from one that cannot show
// its keys. A search succeeds and finds nothing if the token has dropped the
// login, and on SoftHSM also if the token's files have gone.
func (c *conn) checkReachable() error {
	session, err := c.lib.GetSessionInfo(c.session)
	if err != nil {
		return explain(gave("C_GetSessionInfo", err), "looking for a key")
	}
	loggedOut := session.State == cryptoki.CKS_RO_PUBLIC_SESSION || session.State == cryptoki.CKS_RW_PUBLIC_SESSION
	if loggedOut && c.as.pinSource != NoPIN {
		return explain(errors.New("it dropped the login"), "looking for a key")
	}
	token, err := c.lib.GetTokenInfo(c.slot)
	if err != nil {
		return explain(gave("C_GetTokenInfo", err), "looking for a key")
	}
	if token.SerialNumber != c.info.SerialNumber {
		return explain(errors.New("its slot no longer shows it"), "looking for a key")
	}
	return nil
}

func (c *conn) close() error {
	for _, session := range append(c.idle, c.session) {
		c.closeSession(session)
	}
	defer c.lib.Destroy()
	if c.logOut == nil {
		return nil
	}
	return c.logOut()
}

// joinNames joins names, and cuts a list that would swamp a message.
func joinNames(names []string) string {
	const most = 10
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	default:
		return strings.Join(names, ", ")
	}
}
