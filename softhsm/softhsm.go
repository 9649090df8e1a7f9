// Package softhsm makes throwaway SoftHSM tokens for tests and demonstrations.
//
// [New] gives a test a token for the processes that it starts, [NewInProcess]
// one for its own process, and [Init] keeps one in a folder. The package runs
// softhsm2-util and needs no cgo. A token's PINs lie in files beside it, so it
// protects nothing from whoever can read the folder.
package softhsm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

const (
	label          = "sealhost"
	configVariable = "SOFTHSM2_CONF"

	configName  = "softhsm2.conf"
	pinName     = "pin"
	soPINName   = "so-pin"
	objectsName = "objects"

	// maxPath keeps the setting within SoftHSM's line buffer of 1,024 bytes.
	maxPath = 900
)

// A Token is an initialised SoftHSM token. Its paths are absolute.
type Token struct {
	// Module is the path of SoftHSM's PKCS#11 library.
	Module string
	// Label is the token's label.
	Label string
	// PINFile holds the user's PIN and nothing else.
	PINFile string
	// ConfigFile is the SoftHSM configuration that shows this token alone.
	ConfigFile string
}

// Env returns the variables, as NAME=value, that a process needs to see t.
func (t *Token) Env() []string { return []string{configVariable + "=" + t.ConfigFile} }

// Init makes a token with random PINs in the folder "token" of dir, or opens
// the one that an earlier call made there. The token appears whole or not at
// all, so Init can be interrupted, repeated, or run by two processes at once.
func Init(dir string) (*Token, error) {
	module, err := FindModule()
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, "#=\r\n") || len(dir) > maxPath {
		return nil, fmt.Errorf("SoftHSM cannot keep a token in %q: "+
			"choose a path of at most %d bytes without #, = or a line break", dir, maxPath)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, ".token.lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR)) // as NFS needs
	if err := lock.Lock(); err != nil {
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	}
	defer lock.Close()

	home := filepath.Join(dir, "token")
	_, err = os.Lstat(home)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(module, filepath.Join(dir, ".token.new"), home)
	}
	if err != nil {
		return nil, err
	}
	for _, pattern := range []string{pinName, objectsName + "/*/token.object"} {
		if found, _ := fs.Glob(os.DirFS(home), pattern); len(found) == 0 {
			return nil, fmt.Errorf("%s is not a whole token, as it has no %s: move it away, or choose another folder",
				home, pattern)
		}
	}
	// The configuration holds an absolute path, and the folder may have moved.
	if err := writeConfig(home); err != nil {
		return nil, err
	}
	return &Token{
		Module:     module,
		Label:      label,
		PINFile:    filepath.Join(home, pinName),
		ConfigFile: filepath.Join(home, configName),
	}, nil
}

// create builds a token in staging and then renames it to home.
func create(module, staging, home string) error {
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	if err := os.MkdirAll(filepath.Join(staging, objectsName), 0o700); err != nil {
		return err
	}
	pin, soPIN := rand.Text(), rand.Text()
	for name, text := range map[string]string{pinName: pin, soPINName: soPIN, ".gitignore": "*\n"} {
		if err := os.WriteFile(filepath.Join(staging, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	if err := writeConfig(staging); err != nil {
		return err
	}
	if err := initToken(module, filepath.Join(staging, configName), soPIN, pin); err != nil {
		return err
	}
	return os.Rename(staging, home)
}

// writeConfig points the configuration in home at the objects beside it. It
// leaves alone one that already does, with whatever its user added.
func writeConfig(home string) error {
	path := filepath.Join(home, configName)
	location := "directories.tokendir = " + filepath.Join(home, objectsName) + "\n"
	if old, err := os.ReadFile(path); err == nil && strings.Contains(string(old), location) {
		return nil
	}
	text := location + "objectstore.backend = file\nlog.level = ERROR\n"
	if err := os.WriteFile(path+".new", []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
