package interceptor

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

const maxSecret = 64 << 10

// A ConfigureRequest carries a plugin's settings.
type ConfigureRequest struct {
	// Name is the interceptor's name in the host's configuration.
	Name string
	// Config is the plugin's config table as a JSON object, or empty.
	Config []byte
	// StateDir is a private path for what must outlast a restart of the plugin.
	// The plugin creates the folder if it needs one, and the host removes it
	// when it ends. It is empty if there will be no restart.
	StateDir string
}

// Decode stores the settings in the struct that v points to, by its json tags.
// A setting that the struct lacks is an error. The error names the setting, for
// [SettingOf], and never repeats a value.
func (r *ConfigureRequest) Decode(v any) error {
	if len(r.Config) == 0 {
		return nil
	}
	err := json.Unmarshal(r.Config, v, json.RejectUnknownMembers(true))
	if err == nil {
		return nil
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return Errorf(Invalid, "the settings are not valid JSON")
	}
	name := strings.Join(slices.Collect(semantic.JSONPointer.Tokens()), ".")
	if errors.Is(err, json.ErrUnknownName) {
		return Errorf(Invalid, "unknown setting %q", name).WithSetting(name).
			WithHint("correct its spelling or remove it")
	}
	return Errorf(Invalid, "setting %q must be of type %v", name, semantic.GoType).WithSetting(name)
}

// CheckSecretSource returns an error unless source has a form that
// [ReadSecret] reads. It does not read the secret.
func CheckSecretSource(source string) error {
	scheme, name, _ := strings.Cut(source, ":")
	if name == "" || (scheme != "env" && scheme != "file") {
		// The source is not quoted: it may be the secret itself.
		return Errorf(Invalid, `a secret's source must be "env:NAME" or "file:/path"`).
			WithHint("keep the secret itself out of the configuration")
	}
	return nil
}

// ReadSecret returns the secret that source names: "env:NAME" or "file:/path".
// A file's byte order mark and the line ends around the secret are dropped. A
// secret that is missing, unreadable or empty is an error, and so is a file that
// every user can change.
func ReadSecret(source string) (string, error) {
	if err := CheckSecretSource(source); err != nil {
		return "", err
	}
	scheme, name, _ := strings.Cut(source, ":")
	if scheme == "env" {
		secret := strings.Trim(os.Getenv(name), "\r\n")
		if secret == "" {
			return "", Errorf(Invalid, "the variable %s is empty or not set", name).
				WithHint("export it, and list it in the interceptor's env: a plugin sees no other variable")
		}
		return secret, nil
	}
	name, err := HomePath(name)
	if err != nil {
		return "", err
	}
	f, err := os.Open(name)
	if err != nil {
		return "", Errorf(Invalid, "reading a secret: %w", err).WithHint("check the file's path and mode")
	}
	defer f.Close()
	if err := CheckTrustedFile(name); err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(f, 4*maxSecret)) // in any encoding, more than is allowed
	if err != nil {
		return "", Errorf(Invalid, "reading a secret: %w", err)
	}
	text := DecodeText(data)
	secret := strings.Trim(string(text), "\r\n")
	if secret == "" || len(text) > maxSecret {
		return "", Errorf(Invalid, "the secret in %s is empty or over 64 KiB", name).
			WithHint("write the secret alone into the file")
	}
	return secret, nil
}
