package pkcs11

import (
	"cmp"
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
// its public half, a change of label) goes through lib, a second handle on the
// same library, which shares its state.
type conn struct {
	lib    *cryptoki.Ctx
	slot   cryptoki.SlotID
	info   cryptoki.TokenInfo
	signer *crypto11.Context
	// pool has a unit for each session of crypto11's pool, so that callers wait
	// here, where their context counts.
	pool *semaphore.Weighted

	// searching guards session. It is taken before pool.
	searching *semaphore.Weighted
	session   cryptoki.SessionHandle

	mu   sync.Mutex
	keys map[URI]*key
}

// connect needs the loading lock.
func connect(config Config, l login, pins *pinGuard) (*conn, error) {
	if l.token.Label == "" && l.token.Serial == "" {
		return nil, interceptor.Errorf(interceptor.Invalid, "the token has neither a label nor a serial number to select it by")
	}
	lib, err := cryptoki.New(config.Path)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "loading the PKCS#11 module: %w", err).
			WithHint("check the setting module, and that the libraries it needs are installed")
	}
	c := &conn{lib: lib, searching: semaphore.NewWeighted(1), keys: map[URI]*key{}}
	if err := c.login(config, l, pins); err != nil {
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
	c.pool = semaphore.NewWeighted(int64(sessions - reservedSessions))
	flags := uint(cryptoki.CKF_SERIAL_SESSION)
	if c.info.Flags&cryptoki.CKF_WRITE_PROTECTED == 0 {
		flags |= cryptoki.CKF_RW_SESSION
	}
	if c.session, err = lib.OpenSession(c.slot, flags); err != nil {
		_ = c.close()
		return nil, explain(err, "opening a session on token %v", l.token)
	}
	return c, nil
}

func (c *conn) login(config Config, l login, pins *pinGuard) error {
	var try *pinTry
	var refusal error
	settings := &crypto11.Config{
		Path:        config.Path,
		MaxSessions: config.MaxSessions - 1, // it does not count c.session
		// This runs just before C_Login, the one moment at which the library is
		// initialised and the PIN is not yet spent.
		PinFunc: func() ([]byte, error) {
			if refusal = c.findToken(l.token); refusal != nil {
				return nil, refusal
			}
			if try, refusal = pins.begin(l, c.info); refusal != nil {
				return nil, refusal
			}
			return []byte(try.pin), nil
		},
	}
	if settings.TokenSerial = l.token.Serial; l.token.Serial == "" {
		settings.TokenLabel = l.token.Label
	}
	var err error
	c.signer, err = crypto11.Configure(settings)
	if try == nil && code(err) == cryptoki.CKR_TOKEN_WRITE_PROTECTED {
		settings.ReadOnlySessions = true
		c.signer, err = crypto11.Configure(settings)
	}
	switch {
	case refusal != nil:
		return refusal
	case try != nil:
		return pins.end(try, err)
	default:
		return c.diagnose(l.token, err)
	}
}

// diagnose finds out why crypto11 did not get as far as the PIN.
func (c *conn) diagnose(token Token, cause error) error {
	if err := c.lib.Initialize(); err == nil {
		defer func() { _ = c.lib.Finalize() }()
	} else if code(err) != cryptoki.CKR_CRYPTOKI_ALREADY_INITIALIZED {
		return interceptor.Errorf(interceptor.Unavailable, "the PKCS#11 module did not start: %w", err).
			WithHint("check the module's own configuration, and list the variables that it reads in the interceptor's env")
	}
	if err := c.findToken(token); err != nil {
		return err
	}
	if code(cause) == cryptoki.CKR_OK { // crypto11's own objection
		return interceptor.Errorf(interceptor.Unavailable, "opening token %v: %w", token, cause).WithHint(checkDevice)
	}
	return explain(cause, "opening token %v", token)
}

// findToken sets c.slot and c.info to those of the one token that want selects.
func (c *conn) findToken(want Token) error {
	slots, err := c.lib.GetSlotList(true)
	if err != nil {
		return explain(err, "listing tokens")
	}
	var matches, others []string
	for _, slot := range slots {
		info, err := c.lib.GetTokenInfo(slot)
		if err != nil {
			return explain(err, "reading the token in slot %d", slot)
		}
		name := Token{Label: info.Label, Serial: info.SerialNumber}.String()
		if want.selects(info) {
			c.slot, c.info = slot, info
			matches = append(matches, name)
		} else if info.Flags&cryptoki.CKF_TOKEN_INITIALIZED != 0 {
			others = append(others, name)
		}
	}
	switch len(matches) {
	case 0:
		return interceptor.Errorf(interceptor.NotFound, "no token %v; the module shows %s", want, list(others)).
			WithHint("check the settings token and serial, and the module's own configuration (SOFTHSM2_CONF for SoftHSM)")
	case 1:
		return nil
	default:
		return interceptor.Errorf(interceptor.Invalid, "%d tokens match %v: %s", len(matches), want, list(matches)).
			WithHint("choose one by its serial")
	}
}

func (t Token) selects(info cryptoki.TokenInfo) bool {
	return cmp.Or(t.Label, info.Label) == info.Label &&
		cmp.Or(t.Serial, info.SerialNumber) == info.SerialNumber &&
		cmp.Or(t.Manufacturer, info.ManufacturerID) == info.ManufacturerID &&
		cmp.Or(t.Model, info.Model) == info.Model
}

// checkLogin tells a token that hides its keys from one that has none.
func (c *conn) checkLogin() error {
	info, err := c.lib.GetSessionInfo(c.session)
	if err == nil && (info.State == cryptoki.CKS_RO_PUBLIC_SESSION || info.State == cryptoki.CKS_RW_PUBLIC_SESSION) {
		err = errors.New("it dropped the login")
	}
	if err != nil {
		return explain(err, "looking for a key")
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

// list joins names, and cuts a list that would swamp a message.
func list(names []string) string {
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
