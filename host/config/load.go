package config

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/sealhost/sealhost/interceptor"
)

const maxFile = 1 << 20

// Load reads the file at path. If path is empty it reads $SEALHOST_CONFIG, or
// else sealhost/config.toml in the user's configuration folder if that exists.
func Load(path string) (*Config, error) {
	hint := "check --config"
	if path == "" {
		path, hint = os.Getenv("SEALHOST_CONFIG"), "check SEALHOST_CONFIG"
	}
	path, err := interceptor.HomePath(path)
	if err != nil {
		return nil, err
	}
	if path == "" {
		dir, err := os.UserConfigDir()
		path = filepath.Join(dir, "sealhost", "config.toml")
		if _, statErr := os.Stat(path); err != nil || !filepath.IsAbs(dir) ||
			errors.Is(statErr, fs.ErrNotExist) || errors.Is(statErr, syscall.ENOTDIR) {
			return &Config{}, nil
		}
		// A file that cannot be seen may still be there, so this is not the same as none.
		hint = fmt.Sprintf("this path comes from %[1]s; "+
			"set %[1]s to a folder that this user can read, or name a file with --config", configDirVariable(dir))
	}
	f, err := os.Open(path)
	var data []byte
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, maxFile+1))
	}
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "reading the configuration: %w", err).WithHint("%s", hint)
	}
	if err := interceptor.CheckTrustedFile(path); err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// configDirVariable names the variable that [os.UserConfigDir] took dir from.
func configDirVariable(dir string) string {
	for _, name := range []string{"XDG_CONFIG_HOME", "AppData"} {
		if os.Getenv(name) == dir {
			return name
		}
	}
	return "HOME"
}

// Parse reads and validates a configuration. Errors call it name.
func Parse(name string, data []byte) (*Config, error) {
	if len(data) > maxFile {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s is larger than the limit of 1 MiB", name)
	}
	decoded := interceptor.DecodeText(data)
	c := &Config{path: name, sum: sha256.Sum256(data)}
	if err := c.decode(decoded); err != nil {
		return nil, explain(name, decoded, err)
	}
	c.lines = indexLines(decoded)
	var written map[string]any
	if err := toml.Unmarshal(decoded, &written); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s: %w", name, err)
	}
	if m := c.Audit.Mirror; m != nil {
		var given struct {
			Audit struct{ Mirror struct{ Required *bool } }
		}
		m.Required = toml.Unmarshal(decoded, &given) != nil || given.Audit.Mirror.Required == nil || m.Required
	}
	v := &validator{c: c}
	v.table("", written)
	if err := cmp.Or(v.err, c.expandHome(), c.Validate()); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) decode(text []byte) error {
	return toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().EnableUnmarshalerInterface().Decode(c)
}

// Locate returns "FILE:LINE" for a dotted key such as interceptor.0.config.pin,
// or for the nearest table above it. It returns "" if c came from no file.
func (c *Config) Locate(key string) string {
	for key = strings.ToLower(key); key != ""; key = key[:max(strings.LastIndexByte(key, '.'), 0)] {
		if line, ok := c.lines[key]; ok {
			return fmt.Sprintf("%s:%d", c.path, line)
		}
	}
	return c.path
}

// indexLines finds the line of each table and key in a valid document.
func indexLines(text []byte) map[string]int {
	lines, count := map[string]int{}, map[string]int{}
	var p unstable.Parser
	var table string
	line, offset := 1, uint32(0)
	for p.Reset(text); p.NextExpression(); {
		e, key := p.Expression(), ""
		if e.Kind == unstable.KeyValue {
			key = table
		}
		for parts := e.Key(); parts.Next(); {
			at := parts.Node().Raw.Offset
			line, offset = line+bytes.Count(text[min(offset, at):at], []byte("\n")), at
			key += "." + strings.ToLower(string(parts.Node().Data))
			if e.Kind == unstable.ArrayTable && parts.IsLast() {
				count[key]++
			}
			if n := count[key]; n > 0 {
				key += "." + strconv.Itoa(n-1)
			}
		}
		lines[strings.TrimPrefix(key, ".")] = line
		if e.Kind != unstable.KeyValue {
			table = key
		}
	}
	return lines
}
