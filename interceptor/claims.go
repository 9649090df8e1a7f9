package interceptor

import "maps"

// Claims are what the server has verified of a caller's OIDC token: "iss", "sub",
// and the claims that its configuration matches or records, under the names that
// they have there. The zero value has none. Claims never change.
type Claims struct {
	// A pointer, so that a [Request] can still be compared with ==.
	values *map[string]string
}

// NewClaims returns a copy of values as claims.
func NewClaims(values map[string]string) Claims {
	if len(values) == 0 {
		return Claims{}
	}
	return Claims{new(maps.Clone(values))}
}

// Get returns one claim, or "" if the caller does not have it.
func (c Claims) Get(name string) string {
	if c.values == nil {
		return ""
	}
	return (*c.values)[name]
}

// Map returns a copy of all claims, or nil if there is none.
func (c Claims) Map() map[string]string {
	if c.values == nil {
		return nil
	}
	return maps.Clone(*c.values)
}

// Metadata are pairs that a caller sent with its request. They are read like claims.
type Metadata = Claims
