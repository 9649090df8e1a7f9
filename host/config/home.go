package config

import (
	"cmp"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

// expandHome has ~ mean the home folder in each path. A plugin may not know where that is.
func (c *Config) expandHome() (err error) {
	expand := func(paths ...*string) {
		for _, path := range paths {
			rest := strings.TrimPrefix(*path, "file:")
			whole, bad := interceptor.HomePath(rest)
			*path, err = strings.TrimSuffix(*path, rest)+whole, cmp.Or(err, bad)
		}
	}
	program := func(p Program) {
		if len(p.Command) > 0 {
			expand(&p.Command[0])
			return // its settings are its own
		}
		for name, value := range p.Config {
			if text, ok := value.(string); ok {
				expand(&text)
				p.Config[name] = text
			}
		}
	}
	expand(&c.Registry.Dir, &c.Audit.Dir, &c.PSI.Dir, &c.Server.TLSCert, &c.Server.TLSKey, &c.Server.ClientCA,
		&c.Client.CACert, &c.Client.ClientCert, &c.Client.ClientKey)
	if c.Audit.Timestamp != nil {
		expand(&c.Audit.Timestamp.CACert)
	}
	if c.Audit.Mirror != nil {
		program(c.Audit.Mirror.Program)
	}
	for _, i := range c.Interceptors {
		program(i.Program)
	}
	for _, caller := range c.Server.Callers {
		if caller.OIDC != nil {
			expand(&caller.OIDC.CACert, &caller.OIDC.JWKSFile)
		}
	}
	return err
}
