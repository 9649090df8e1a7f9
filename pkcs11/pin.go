package pkcs11

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

// What a note says of a PIN's source. A login that hangs or crashes gives no
// verdict, and gets one more try if the token counts no failure.
const (
	noteRefused    = "refused"
	noteUnanswered = "unanswered"
	noteAbandoned  = "unanswered twice"
)

// A pinGuard keeps automatic logins from using up a token's PIN tries.
//
// It remembers refused PINs in memory. For the next process it leaves a note in
// dir, named after the token, the PIN's source and the time at which that file
// was written, so that a note holds nothing derived from the PIN and a
// corrected file has none.
type pinGuard struct {
	dir     string
	refused map[credential]error
}

type credential struct{ label, serial, pin string }

// A pinTry is a login that is about to be made.
type pinTry struct {
	credential
	login
	note    string // a path, or "" if the guard has no folder
	madeDir bool
}

// begin returns the PIN if it may be tried, having noted that it will be.
func (g *pinGuard) begin(l login, info cryptoki.TokenInfo) (*pinTry, error) {
	try := &pinTry{login: l, note: g.notePath(l.pinSource, info)}
	pin, err := interceptor.ReadSecret(l.pinSource)
	if err != nil {
		return nil, fmt.Errorf("the PIN of token %v: %w", l.token, err)
	}
	try.credential = credential{info.Label, info.SerialNumber, pin}
	switch {
	case info.Flags&cryptoki.CKF_USER_PIN_LOCKED != 0:
		return nil, errLocked(l.token)
	case g.refused[try.credential] != nil:
		return nil, g.refused[try.credential]
	case info.Flags&cryptoki.CKF_USER_PIN_FINAL_TRY != 0:
		return nil, interceptor.Errorf(interceptor.Invalid, "token %v is on its final PIN try, which is never made automatically", l.token).
			WithHint("log in once with the vendor's tool and the right PIN, which resets the count")
	case try.note == "":
		return try, nil
	}
	last, err := os.ReadFile(try.note)
	next := noteUnanswered
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, fmt.Errorf("reading the note of an earlier PIN try: %w", err)
	case string(last) == noteRefused:
		return nil, errWrongPIN(l)
	case string(last) == noteUnanswered && info.Flags&cryptoki.CKF_USER_PIN_COUNT_LOW == 0:
		next = noteAbandoned
	default:
		return nil, interceptor.Errorf(interceptor.Unavailable, "a login to token %v never returned, and another could use up the PIN's tries", l.token).
			WithHint("check the device and the PIN, then write the PIN's file again or restart sealhost")
	}
	_, err = os.Stat(g.dir)
	try.madeDir = err != nil
	if err = os.MkdirAll(g.dir, 0o700); err == nil {
		err = os.WriteFile(try.note, []byte(next), 0o600)
	}
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "noting a PIN try: %w", err).
			WithHint("make the folder writable, or free some space")
	}
	return try, nil
}

// end records the outcome of a login, and explains it.
func (g *pinGuard) end(try *pinTry, err error) error {
	switch code(err) {
	case cryptoki.CKR_PIN_INCORRECT, cryptoki.CKR_PIN_INVALID, cryptoki.CKR_PIN_LEN_RANGE:
		return g.refuse(try, errWrongPIN(try.login))
	case cryptoki.CKR_OK, cryptoki.CKR_PIN_LOCKED, cryptoki.CKR_PIN_EXPIRED, cryptoki.CKR_USER_PIN_NOT_INITIALIZED,
		cryptoki.CKR_DEVICE_REMOVED, cryptoki.CKR_TOKEN_NOT_PRESENT, cryptoki.CKR_SESSION_CLOSED,
		cryptoki.CKR_SESSION_HANDLE_INVALID, cryptoki.CKR_DEVICE_ERROR:
		g.forget(try)
	default:
		// This may be the vendor's own word for a wrong PIN. The note stays, so
		// it counts as a login that gave no verdict.
		return interceptor.Errorf(interceptor.Unavailable, "logging in to token %v: %w", try.token, err).
			WithHint("check the device and the PIN")
	}
	switch code(err) {
	case cryptoki.CKR_PIN_LOCKED:
		return errLocked(try.token)
	case cryptoki.CKR_PIN_EXPIRED, cryptoki.CKR_USER_PIN_NOT_INITIALIZED:
		return interceptor.Errorf(interceptor.Invalid, "token %v needs a new PIN: %w", try.token, err).
			WithHint("set one with the vendor's tool")
	case cryptoki.CKR_OK:
		if err == nil {
			return nil
		}
		// crypto11 objects to a second PIN for a token that is logged in.
		return interceptor.Errorf(interceptor.Invalid, "logging in to token %v: %w", try.token, err).
			WithHint("give all keys on one token the same PIN source")
	default:
		return explain(err, "logging in to token %v", try.token)
	}
}

func (g *pinGuard) refuse(try *pinTry, refusal error) error {
	g.refused[try.credential] = refusal
	if try.note != "" {
		// If this fails, what is left of the note still limits the tries.
		_ = os.WriteFile(try.note, []byte(noteRefused), 0o600)
	}
	return refusal
}

// forget removes the notes on try's token and source, older ones too.
func (g *pinGuard) forget(try *pinTry) {
	if try.note == "" {
		return
	}
	prefix, _, _ := strings.Cut(filepath.Base(try.note), ".")
	notes, _ := fs.Glob(os.DirFS(g.dir), prefix+".*")
	for _, name := range notes {
		_ = os.Remove(filepath.Join(g.dir, name))
	}
	if try.madeDir {
		_ = os.Remove(g.dir)
	}
}

func (g *pinGuard) notePath(source string, info cryptoki.TokenInfo) string {
	if g.dir == "" {
		return ""
	}
	var written int64
	if path, ok := strings.CutPrefix(source, "file:"); ok {
		if file, err := os.Stat(path); err == nil {
			written = file.ModTime().UnixNano()
		}
	}
	name := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", info.Label, info.SerialNumber, source))
	return filepath.Join(g.dir, fmt.Sprintf("login-%x.%d", name[:8], written))
}

func errWrongPIN(l login) error {
	return interceptor.Errorf(interceptor.Invalid, "wrong PIN for token %v, from %s", l.token, l.pinSource).
		WithHint("correct it: to spare the token's tries, a refused PIN is not sent again until its file changes or sealhost restarts")
}

func errLocked(token Token) error {
	return interceptor.Errorf(interceptor.Invalid, "the PIN of token %v is locked", token).
		WithHint("have the token's security officer unlock it")
}
