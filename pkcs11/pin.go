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

// What a note says of a PIN. A login that hangs, crashes or fails in an unknown
// way gives no verdict, and gets one more try if the token counts no failure.
const (
	noteRefused    = "refused"
	noteUnanswered = "unanswered"
	noteAbandoned  = "unanswered twice"
)

// A pinGuard keeps automatic logins from using up a token's PIN tries.
//
// It keeps a note of each try until the token accepts the PIN: in memory, by the
// PIN, and for the next process in dir. There a note is named after the token,
// the PIN's source and the time at which that file was written, so that it holds
// nothing derived from the PIN and a corrected file has none.
type pinGuard struct {
	dir   string
	notes map[credential]string
}

type credential struct {
	label, serial, pin string
	// user is CKU_USER, or CKU_CONTEXT_SPECIFIC for one signature. A card may
	// count the two apart, so a good login says nothing of a signature's PIN.
	user uint
}

// A pinTry is a login that is about to be made.
type pinTry struct {
	credential
	login
	path    string // of the note, or "" if the guard has no folder
	madeDir bool
	// loginPath is that of the note on an ordinary login with the same PIN.
	loginPath string
}

// begin returns the PIN if it may be tried, having noted that it will be.
func (g *pinGuard) begin(l login, info cryptoki.TokenInfo, user uint) (*pinTry, error) {
	try := &pinTry{
		login: l, path: g.notePath(l.pinSource, info, user),
		loginPath: g.notePath(l.pinSource, info, cryptoki.CKU_USER),
	}
	pin, err := interceptor.ReadSecret(l.pinSource)
	if err != nil {
		return nil, fmt.Errorf("the PIN of token %v: %w", l.token, err)
	}
	try.credential = credential{info.Label, info.SerialNumber, pin, user}
	last, err := g.recall(try)
	next := noteUnanswered
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the note of an earlier PIN try: %w", err)
	case info.Flags&cryptoki.CKF_USER_PIN_LOCKED != 0:
		return nil, errLocked(l.token)
	case last == noteRefused:
		return nil, errWrongPIN(l)
	case info.Flags&cryptoki.CKF_USER_PIN_FINAL_TRY != 0:
		return nil, invalid("token %v is on its final PIN try, which is never made automatically", l.token).
			WithHint("log in once with the vendor's tool and the right PIN, which resets the count")
	case last == noteUnanswered && info.Flags&cryptoki.CKF_USER_PIN_COUNT_LOW == 0:
		next = noteAbandoned
	case last != "":
		return nil, interceptor.Errorf(interceptor.Unavailable,
			"token %v gave no verdict on its PIN, and another login could use up the tries", l.token).
			WithHint("check the device and the PIN, then restart sealhost")
	}
	if err := g.note(try, next); err != nil {
		delete(g.notes, try.credential)
		return nil, interceptor.Errorf(interceptor.Unavailable, "noting a PIN try: %w", err).
			WithHint("make the folder writable, or free some space")
	}
	return try, nil
}

// end records the outcome of a login, and explains it.
func (g *pinGuard) end(try *pinTry, err error) error {
	if isWrongPIN(err) {
		return g.refuse(try)
	}
	switch code(err) {
	case cryptoki.CKR_OK:
		if err != nil { // crypto11 objects to a second PIN for a token that is logged in
			err = invalid("logging in to token %v: %w", try.token, err).
				WithHint("give all keys on one token the same PIN source")
		}
	case cryptoki.CKR_PIN_LOCKED:
		err = errLocked(try.token)
	case cryptoki.CKR_PIN_EXPIRED, cryptoki.CKR_USER_PIN_NOT_INITIALIZED:
		err = invalid("token %v needs a new PIN: %w", try.token, err).WithHint("set one with the vendor's tool")
	case cryptoki.CKR_DEVICE_REMOVED, cryptoki.CKR_DEVICE_ERROR, cryptoki.CKR_TOKEN_NOT_PRESENT,
		cryptoki.CKR_SESSION_CLOSED, cryptoki.CKR_SESSION_HANDLE_INVALID, cryptoki.CKR_USER_NOT_LOGGED_IN:
		err = explain(err, "logging in to token %v", try.token)
	default:
		// This may be the vendor's own word for a wrong PIN, so the note stays.
		return interceptor.Errorf(interceptor.Unavailable, "logging in to token %v: %w", try.token, err).
			WithHint("check the device and the PIN")
	}
	g.forget(try)
	return err
}

func isWrongPIN(err error) bool {
	rv := code(err)
	return rv == cryptoki.CKR_PIN_INCORRECT || rv == cryptoki.CKR_PIN_INVALID || rv == cryptoki.CKR_PIN_LEN_RANGE
}

// refuse notes that the token has refused try's PIN, and says so. A PIN that was
// refused for a signature is not sent in a login either, since most tokens have
// one count for both.
func (g *pinGuard) refuse(try *pinTry) error {
	_ = g.note(try, noteRefused) // failing that, begin's note limits the tries
	if try.user != cryptoki.CKU_USER {
		ordinary := *try
		ordinary.user, ordinary.path = cryptoki.CKU_USER, try.loginPath
		_ = g.note(&ordinary, noteRefused)
	}
	return errWrongPIN(try.login)
}

// recall returns the note on try, or "".
func (g *pinGuard) recall(try *pinTry) (string, error) {
	if note := g.notes[try.credential]; note != "" || try.path == "" {
		return note, nil
	}
	note, err := os.ReadFile(try.path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(note), err
}

func (g *pinGuard) note(try *pinTry, note string) error {
	g.notes[try.credential] = note
	if try.path == "" {
		return nil
	}
	if _, err := os.Stat(g.dir); err != nil {
		try.madeDir = true
		if err := os.MkdirAll(g.dir, 0o700); err != nil {
			return err
		}
	}
	// By way of a rename, so that no crash or full disk empties an earlier note.
	if err := os.WriteFile(try.path+".new", []byte(note), 0o600); err != nil {
		return err
	}
	return os.Rename(try.path+".new", try.path)
}

// forget removes the notes on try's token and source, older ones too.
func (g *pinGuard) forget(try *pinTry) {
	delete(g.notes, try.credential)
	if try.path == "" {
		return
	}
	prefix, _, _ := strings.Cut(filepath.Base(try.path), ".")
	notes, _ := fs.Glob(os.DirFS(g.dir), prefix+".*")
	for _, name := range notes {
		_ = os.Remove(filepath.Join(g.dir, name))
	}
	if try.madeDir {
		_ = os.Remove(g.dir)
	}
}

func (g *pinGuard) notePath(source string, info cryptoki.TokenInfo, user uint) string {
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
	kind := "login"
	if user == cryptoki.CKU_CONTEXT_SPECIFIC {
		kind = "signature"
	}
	return filepath.Join(g.dir, fmt.Sprintf("%s-%x.%d", kind, name[:8], written))
}

func errWrongPIN(l login) error {
	return invalid("wrong PIN for token %v, from %s", l.token, l.pinSource).
		WithHint("correct it: to spare the token's tries, a refused PIN is not sent again until sealhost restarts")
}

func errLocked(token Token) error {
	return invalid("the PIN of token %v is locked", token).WithHint("have the token's security officer unlock it")
}
