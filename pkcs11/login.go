package pkcs11

import (
	"github.com/eclipse-keypont/crypto11/v2"
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"
)

// login has crypto11 start the library and log in. It counts the library's users, among them
// the rest of a program that uses crypto11 itself.
func (c *conn) login(path string) error {
	l, pins := c.as, c.pins
	var try *pinTry
	var refusal error
	settings := &crypto11.Config{
		Path:              path,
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
	held, err := crypto11.Configure(settings)
	if err != nil && try == nil && refusal == nil && code(err) == cryptoki.CKR_OK && l.token.Serial != "" &&
		l.token.Label != "" {
		// crypto11 selects by one of the two, and Google's tokens all have one serial.
		settings.TokenSerial, settings.TokenLabel = "", l.token.Label
		held, err = crypto11.Configure(settings)
	}
	if try == nil && code(err) == cryptoki.CKR_TOKEN_WRITE_PROTECTED {
		settings.ReadOnlySessions = true
		held, err = crypto11.Configure(settings)
	}
	if err == nil {
		c.logOut = held.Close
	}
	switch {
	case refusal != nil:
		return refusal
	case try != nil && code(err) != cryptoki.CKR_OK:
		return pins.end(try, gave("C_Login", code(err)))
	case try != nil:
		return pins.end(try, err)
	case err != nil:
		return c.diagnose(l.token, err)
	}
	return c.checkNeedsNoPIN()
}

// users counts the connections of each library that loginWith has started. It needs the loading lock.
var users = map[string]int{}

// loginWith is login for a library that needs init_args, which crypto11 cannot pass on.
func (c *conn) loginWith(path, initArgs string) error {
	if users[path] == 0 {
		if err := c.lib.initializeWith(initArgs); err != nil {
			return errNotStarted(err)
		}
	}
	users[path]++
	var holder cryptoki.SessionHandle
	c.logOut = func() error {
		c.closeSession(holder)
		if users[path]--; users[path] == 0 {
			_ = c.lib.Finalize() // it fails if the token is gone
		}
		return nil
	}
	err := c.findToken(c.as.token)
	if err == nil {
		holder, err = c.openSession()
	}
	if err != nil {
		return err
	} else if c.as.pinSource == NoPIN {
		return c.checkNeedsNoPIN()
	}
	try, err := c.pins.begin(c.as, c.info, cryptoki.CKU_USER)
	if err != nil {
		return err
	}
	if err = c.lib.Login(holder, cryptoki.CKU_USER, []byte(try.pin)); code(err) == cryptoki.CKR_USER_ALREADY_LOGGED_IN {
		err = nil
	}
	return c.pins.end(try, gave("C_Login", err))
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
