package chain

import "github.com/sealhost/sealhost/host/audit"

// The state's names.
type (
	State    = audit.State
	Stamp    = audit.Stamp
	Use      = audit.Use
	KeyFacts = audit.KeyFacts
	Request  = audit.Request
)

// ActionRevoke is that of audit.
const ActionRevoke = audit.ActionRevoke

// The state's functions.
var (
	NewState = audit.NewState
	Limits   = audit.Limits
)
