package pkcs11

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/eclipse-keypont/crypto11/v2"
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"
	"golang.org/x/sync/semaphore"

	"github.com/sealhost/sealhost/interceptor"
)

// loading is held to open or close a connection. It is one lock for the whole
// process because a library's C_Initialize and C_Finalize are.
var loading = semaphore.NewWeighted(1)

// A conn is one login to one token. crypto11 initialises the library, logs in,
// signs and generates. What it does not expose (a token's flags, a key without
// its public half, a change of label, a PIN for one signature) goes through lib,
// a second handle on the same library, which shares its state.
type conn struct {
	module string // the library's path
	as     login
	pins   *pinGuard

	lib    *cryptoki.Ctx
	slot   cryptoki.SlotID
	info   cryptoki.TokenInfo
	signer *crypto11.Context
	// pool has a unit for each session of crypto11's pool, so that callers wait
	// here, where their context counts.
	pool     *semaphore.Weighted
	poolSize int64

	// searching guards session. It is taken before pool.
	searching *semaphore.Weighted
	session   cryptoki.SessionHandle

	// signing has a unit for each session that can sign: the pool's, and session.
	// Signatures queue here for whichever is free first. It is taken before both.
	signing *semaphore.Weighted

	mu   sync.Mutex
	keys map[URI]*key
}

// connect needs the loading lock.
func connect(config Config, l login, pins *pinGuard) (*conn, error) {
	if l.token.Label == "" && l.token.Serial == "" {
		return nil, invalid("the token has neither a label nor a serial number to select it by")
	}
	lib, err := cryptoki.New(config.Path)
	if err != nil {
		return nil, invalid("loading the PKCS#11 module: %w", err).
			WithHint("check the setting module, and that the libraries it needs are installed")
	}
	c := &conn{
		module: config.Path, as: l, pins: pins, lib: lib, searching: semaphore.NewWeighted(1), keys: map[URI]*key{},
	}
	if err := c.login(config); err != nil {
		lib.Destroy()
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
	if err := c.openSession(); err != nil {
		_ = c.close()
		return nil, err
	}
	return c, nil
}

// openSession sets c.session.
func (c *conn) openSession() (err error) {
	flags := uint(cryptoki.CKF_SERIAL_SESSION)
	if c.info.Flags&cryptoki.CKF_WRITE_PROTECTED == 0 {
		flags |= cryptoki.CKF_RW_SESSION
	}
	if c.session, err = c.lib.OpenSession(c.slot, flags); err != nil {
		return explain(err, "opening a session on token %v", c.as.token)
	}
	return nil
}

func (c *conn) login(config Config) error {
	l, pins := c.as, c.pins
	var try *pinTry
	var refusal error
	settings := &crypto11.Config{
		Path:              config.Path,
		MaxSessions:       config.MaxSessions - 1, // it does not count c.session
		LoginNotSupported: l.pinSource == NoPIN,
		// This runs just before C_Login, the one moment at which the library is
		// initialised and the PIN is not yet spent.
		PinFunc: func() ([]byte, error) {
			if refusal = c.findToken(l.token); refusal != nil {
				return nil, refusal
			}
			if try, refusal = pins.begin(l, c.info, cryptoki.CKU_USER); refusal != nil {
				return nil, refusal
			}
			return []byte(try.pin), nil
		},
	}
	if l.token.Serial != "" {
		settings.TokenSerial = l.token.Serial
	} else {
		settings.TokenLabel = l.token.Label
	}
	var err error
	c.signer, err = crypto11.Configure(settings)
	if err != nil && try == nil && refusal == nil && code(err) == cryptoki.CKR_OK && l.token.Serial != "" &&
		l.token.Label != "" {
		// crypto11 selects by one of the two, and Google's tokens all have one serial.
		settings.TokenSerial, settings.TokenLabel = "", l.token.Label
		c.signer, err = crypto11.Configure(settings)
	}
	if try == nil && code(err) == cryptoki.CKR_TOKEN_WRITE_PROTECTED {
		settings.ReadOnlySessions = true
		c.signer, err = crypto11.Configure(settings)
	}
	switch {
	case refusal != nil:
		return refusal
	case try != nil:
		return pins.end(try, err)
	case err != nil:
		return c.diagnose(l.token, err)
	}
	if err := c.checkNeedsNoPIN(); err != nil {
		_ = c.signer.Close()
		return err
	}
	return nil
}

// checkNeedsNoPIN finds the token for a connection that did not log in. If the
// token has a login after all, it would hide its keys, and they would seem missing.
func (c *conn) checkNeedsNoPIN() error {
	if err := c.findToken(c.as.token); err != nil {
		return err
	}
	if c.needsLogin() {
		return invalid("token %v needs a PIN, but its PIN source is %q", c.as.token, NoPIN).
			WithHint("set pin_source to env:NAME or file:/path")
	}
	return nil
}

func (c *conn) needsLogin() bool { return c.info.Flags&cryptoki.CKF_LOGIN_REQUIRED != 0 }

// checkReachable tells a token that has no such key from one that cannot show
// its keys. A search succeeds and finds nothing if the token has dropped the
// login, and on SoftHSM also if the token's files have gone.
func (c *conn) checkReachable() error {
	session, err := c.lib.GetSessionInfo(c.session)
	if err != nil {
		return explain(err, "looking for a key")
	}
	loggedOut := session.State == cryptoki.CKS_RO_PUBLIC_SESSION || session.State == cryptoki.CKS_RW_PUBLIC_SESSION
	if loggedOut && c.as.pinSource != NoPIN {
		return explain(errors.New("it dropped the login"), "looking for a key")
	}
	token, err := c.lib.GetTokenInfo(c.slot)
	if err != nil {
		return explain(err, "looking for a key")
	}
	if token.SerialNumber != c.info.SerialNumber {
		return explain(errors.New("its slot no longer shows it"), "looking for a key")
	}
	return nil
}

func (c *conn) close() error {
	if c.session != cryptoki.CK_INVALID_HANDLE {
		_ = c.lib.CloseSession(c.session) // it fails if the token is gone
	}
	defer c.lib.Destroy()
	return c.signer.Close()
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
