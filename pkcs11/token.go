package pkcs11

import (
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

// The models of token that get special treatment, as they name themselves.
const (
	modelYubiHSM   = "YubiHSM"
	modelGoogleKMS = "Cloud KMS Token"
)

// diagnose finds out why crypto11 did not get as far as the PIN.
func (c *conn) diagnose(token Token, cause error) error {
	if err := c.lib.Initialize(); err == nil {
		defer func() { _ = c.lib.Finalize() }()
	} else if code(err) != cryptoki.CKR_CRYPTOKI_ALREADY_INITIALIZED {
		return errNotStarted(gave("C_Initialize", err))
	}
	if err := c.findToken(token); err != nil {
		return err
	}
	if code(cause) == cryptoki.CKR_OK { // crypto11's own objection
		return interceptor.Errorf(interceptor.Unavailable, "opening token %v: %w", token, cause).WithHint(checkDevice)
	}
	return explain(gave("C_OpenSession", code(cause)), "opening token %v", token)
}

func errNotStarted(cause error) error {
	return interceptor.Errorf(interceptor.Unavailable, "the PKCS#11 module did not start: %w", cause).
		WithHint("check its own configuration and init_args, " +
			"and list the variables that it reads in the interceptor's env")
}

// findToken sets c.slot and c.info to those of the one token that want selects.
func (c *conn) findToken(want Token) error {
	slots, err := c.lib.GetSlotList(true)
	if err != nil {
		return explain(gave("C_GetSlotList", err), "listing tokens")
	}
	var matches, others []string
	for _, slot := range slots {
		info, err := c.lib.GetTokenInfo(slot)
		if err != nil {
			return explain(gave("C_GetTokenInfo", err), "reading the token in slot %d", slot)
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
		return interceptor.Errorf(interceptor.NotFound, "%w %v; the module shows %s",
			errNoToken, want, joinNames(others)).
			WithHint("check the settings token and serial, " +
				"and the module's own configuration (SOFTHSM2_CONF for SoftHSM)")
	case 1:
		return nil
	default:
		return invalid("%d tokens match %v: %s", len(matches), want, joinNames(matches)).
			WithHint("choose one by its serial")
	}
}

// selects reports whether info has every attribute that t gives.
func (t Token) selects(info cryptoki.TokenInfo) bool {
	matches := func(want, got string) bool { return want == "" || want == got }
	return matches(t.Label, info.Label) &&
		matches(t.Serial, info.SerialNumber) &&
		matches(t.Manufacturer, info.ManufacturerID) &&
		matches(t.Model, info.Model)
}
