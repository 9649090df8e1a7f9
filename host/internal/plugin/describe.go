package plugin

import "slices"

// A Description is what an operator is told of one interceptor.
type Description struct {
	Name string `json:"name"`
	// Command is empty for an interceptor in this process.
	Command []string `json:"command"`
	// Identities is empty if it is asked about all.
	Identities []string `json:"identities"`
	Opaque     string   `json:"opaque,omitzero"`
	Pinned     bool     `json:"sha256_pinned"`
	// Fallback marks the one that signs when no other says yes.
	Fallback bool  `json:"fallback"`
	Restarts int64 `json:"restarts"`
}

// Describe lists the interceptors in the order of routing.
func (r *Router) Describe() (list []Description) {
	for _, route := range r.Routes() {
		d := Description{
			Name: route.Name, Command: slices.Clone(route.Start.Command), Identities: slices.Clone(route.Patterns),
			Opaque: string(route.Opaque), Pinned: route.Start.SHA256 != "", Fallback: route.Fallback,
		}
		if route.Process != nil {
			d.Restarts = route.Process.Restarts()
		}
		list = append(list, d)
	}
	return list
}
