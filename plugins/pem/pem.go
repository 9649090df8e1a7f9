// Package pem is the interceptor for private keys in files: PEM, and the forms that
// other tools write.
//
// An identity's key is the value of AES_PRIVATE_KEY_<IDENTITY> if that is set,
// and otherwise the file <dir>/<identity>/private_key.pem.
package pem

import (
	"context"
	"crypto"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	keyFile               = "private_key.pem"
	maxKeyFile            = 1 << 20
	defaultPasswordSource = "env:SEALHOST_PEM_PASSWORD"
)

type settings struct {
	// Dir is the folder of keys, by default the registry's.
	Dir string `json:"dir"`
	// PasswordSource is the source of their password, by default `SEALHOST_PEM_PASSWORD`.
	PasswordSource string `json:"password_source"`
	// Verify has the key's file check signatures too.
	Verify bool `json:"verify"`
}

type store struct {
	settings
	mu    sync.RWMutex
	cache map[string]*key
}

type key struct {
	signer crypto.Signer
	source string      // "file" or "environment"
	file   fs.FileInfo // nil for the environment

	hasPassword bool
}

// New returns an interceptor that keeps keys under dir, or under its dir
// setting. It also implements the three optional interfaces.
func New(dir string) interceptor.Interceptor {
	return &store{settings: settings{Dir: dir, PasswordSource: defaultPasswordSource}, cache: map[string]*key{}}
}

func (s *store) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	if err := req.Decode(&s.settings); err != nil {
		return err
	}
	if s.Dir == "" {
		return invalid(`setting "dir" is missing`).WithSetting("dir")
	}
	if err := interceptor.CheckSecretSource(s.PasswordSource); err != nil {
		return invalid("%w", err).WithSetting("password_source")
	}
	return nil
}

func (s *store) CanSign(_ context.Context, req *interceptor.Request) (bool, error) {
	_, err := s.load(req.Identity)
	if interceptor.KindOf(err) == interceptor.NotFound {
		return false, nil
	}
	return err == nil, err
}

func (s *store) Sign(_ context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	k, err := s.load(req.Identity)
	if err != nil {
		return nil, err
	}
	sig, err := req.Algorithm.Sign(k.signer, req.Payload)
	if err != nil {
		return nil, err
	}
	return &interceptor.Signature{
		Bytes: sig, Algorithm: req.Algorithm, Proof: interceptor.Proof{"source": k.source},
	}, nil
}

func (s *store) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	if !s.settings.Verify {
		return false, nil
	}
	return s.CanSign(ctx, req)
}

func (s *store) Verify(_ context.Context, req *interceptor.VerifyRequest) (bool, error) {
	k, err := s.load(req.Identity)
	if err != nil {
		return false, err
	}
	return req.Algorithm.Verify(k.signer.Public(), req.Payload, req.Signature), nil
}

func (s *store) PublicKey(_ context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	k, err := s.load(req.Identity)
	if err != nil {
		return nil, err
	}
	return interceptor.NewPublicKey(k.signer.Public())
}

func (s *store) path(identity string) (string, error) {
	if !filepath.IsLocal(identity) || strings.ContainsAny(identity, `/\`) || identity == "." {
		return "", invalid("the identity %q is not a plain name", identity)
	}
	return filepath.Join(s.Dir, identity, keyFile), nil
}

// shellName maps the characters that a shell refuses in a variable's name.
var shellName = strings.NewReplacer("-", "_", ".", "_", "@", "_")

// variable returns the name and value of the variable with the identity's key.
func variable(identity string) (name, value string) {
	name = "AES_PRIVATE_KEY_" + strings.ToUpper(identity)
	value = os.Getenv(name)
	if value != "" {
		return name, value
	}
	name = shellName.Replace(name)
	return name, os.Getenv(name)
}

// load returns the identity's key, parsing it again whenever its file changed.
func (s *store) load(identity string) (*key, error) {
	s.mu.RLock()
	cached := s.cache[identity]
	s.mu.RUnlock()
	if cached != nil && cached.file == nil {
		return cached, nil
	}
	path, err := s.path(identity)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err == nil && cached != nil && os.SameFile(info, cached.file) &&
		info.ModTime().Equal(cached.file.ModTime()) && info.Size() == cached.file.Size() &&
		info.Mode() == cached.file.Mode() {
		return cached, nil
	}

	k := &key{source: "environment"}
	where, text := variable(identity)
	if text == "" {
		k.source, k.file, where = "file", info, path
		if text, err = readKeyFile(identity, path, info, err); err != nil {
			return nil, err
		}
	}
	if k.signer, k.hasPassword, err = parseKey([]byte(text), s.PasswordSource); err != nil {
		return nil, interceptor.Errorf(interceptor.KindOf(err), "%s: %w", where, err)
	}
	check := interceptor.CheckKeyFile
	if k.hasPassword { // whoever reads it has no key yet
		check = interceptor.CheckTrustedFile
	}
	if k.file != nil {
		if err := check(path); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	s.cache[identity] = k
	s.mu.Unlock()
	return k, nil
}

func readKeyFile(identity, path string, info fs.FileInfo, statErr error) (string, error) {
	switch {
	case errors.Is(statErr, fs.ErrNotExist):
		return "", interceptor.Errorf(interceptor.NotFound, "no private key for %q at %s", identity, path).
			WithHint("sealhost key generate %s, or route the identity to its interceptor with --config", identity)
	case statErr != nil:
		return "", invalid("%w", statErr)
	case !info.Mode().IsRegular() || info.Size() > maxKeyFile:
		return "", invalid("%s is not a regular file of at most 1 MiB", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", invalid("%w", err).WithHint("check the file's owner and mode")
	}
	return string(data), nil
}
