package audit

import "fmt"

// EventAccess is a request that the server refused before any signing. Its action
// is what the caller tried.
const EventAccess = "access"

var accessKind = kind{
	list: func(e *Entry) string { return fmt.Sprintf("%s %s by %s", e.Outcome, e.Action, e.Caller) },
}
