package pkcs11

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/pkcs11"
)

type settings struct {
	// Module is the library's absolute path.
	Module string `json:"module"`
	// InitArgs is text for `C_Initialize`, in `pReserved`, as NSS needs it.
	InitArgs string `json:"init_args"`
	// Token is the token's label. It is optional if `serial`, or every URI in `keys`, names one.
	Token string `json:"token"`
	// Serial is the token's serial number.
	Serial string `json:"serial"`
	// PINSource is a source, read at each login, or `none` for a token without a login.
	PINSource string `json:"pin_source"`
	// Keys maps an identity to a URI. The default is the key whose label is the identity.
	Keys map[string]string `json:"keys"`
	// MaxSessions is by default 8, and at least 3. One holds the login and the others sign, so raise it for an HSM
	// across a network. A token's own lower limit applies.
	MaxSessions int `json:"max_sessions"`
	// Verify has the back end check signatures too, so that verifying needs its credentials.
	Verify bool `json:"verify"`
}

// Configure checks the settings. It loads no module and reads no PIN.
func (p *Interceptor) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	var s settings
	if err := req.Decode(&s); err != nil {
		return err
	}
	module, err := pkcs11.NewModule(pkcs11.Config{
		Path: s.Module, InitArgs: s.InitArgs, MaxSessions: s.MaxSessions, StateDir: req.StateDir,
	})
	if err != nil {
		return err
	}
	home := pkcs11.URI{Token: pkcs11.Token{Label: s.Token, Serial: s.Serial}, PINSource: s.PINSource}
	hasHome := home.Token != pkcs11.Token{}
	if !hasHome && len(s.Keys) == 0 {
		return interceptor.Errorf(interceptor.Invalid, "no token is set").WithSetting("token").
			WithHint("set token to its label, or serial to its serial number")
	}
	if s.PINSource != pkcs11.NoPIN && (hasHome || s.PINSource != "") {
		if err := interceptor.CheckSecretSource(s.PINSource); err != nil {
			return interceptor.Errorf(interceptor.KindOf(err), "pin_source: %w", err).WithSetting("pin_source")
		}
	}
	keys := map[string]pkcs11.URI{}
	for _, identity := range slices.Sorted(maps.Keys(s.Keys)) {
		if keys[identity], err = s.resolve(identity, home); err != nil {
			return interceptor.Errorf(interceptor.KindOf(err), "key %q: %w", identity, err).
				WithSetting("keys." + identity)
		}
	}
	*p = Interceptor{module: module, keys: keys, home: home, verify: s.Verify}
	return nil
}

// resolve parses an identity's URI, and fills in what it leaves out.
func (s *settings) resolve(identity string, home pkcs11.URI) (pkcs11.URI, error) {
	u, err := pkcs11.ParseURI(s.Keys[identity])
	if err != nil {
		return u, err
	}
	if u.Module != "" && filepath.Clean(u.Module) != filepath.Clean(s.Module) {
		return u, interceptor.Errorf(interceptor.Invalid, "the URI's module-path is not the setting module").
			WithHint("configure one interceptor for each module")
	}
	if u.Label == "" && u.ID == "" {
		u.Label = identity
	}
	if u.Token.Label == "" && u.Token.Serial == "" {
		u.Token.Label, u.Token.Serial = home.Token.Label, home.Token.Serial
	}
	// One token's PIN is never sent to another, where it would cost a try.
	if u.PINSource == "" && (home.Token == pkcs11.Token{} || sameToken(u.Token, home.Token)) {
		u.PINSource = home.PINSource
	}
	switch {
	case u.Token.Label == "" && u.Token.Serial == "":
		return u, interceptor.Errorf(interceptor.Invalid, "neither the URI nor the settings name a token").
			WithHint("add token= or serial= to the URI")
	case u.PINSource == "":
		return u, interceptor.Errorf(interceptor.Invalid, "token %v has no PIN source", u.Token).
			WithHint("add ?pin-source=env:NAME or ?pin-source=file:/path to the URI")
	}
	return u, nil
}

func sameToken(a, b pkcs11.Token) bool {
	if a.Serial != "" && b.Serial != "" {
		return a.Serial == b.Serial
	}
	return a.Label != "" && a.Label == b.Label
}
