package config

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/notary/cosig"
)

// maxWitnesses leaves room for our own among the 16 signatures that every reader
// of a note must accept.
const maxWitnesses = 15

func (v *validator) witnesses(witnesses []Witness) {
	var keys []*cosig.Key
	for i, w := range witnesses {
		at := fmt.Sprintf("audit.witness.%d", i)
		v.need(i < maxWitnesses, at, "a checkpoint has room for %d witnesses", maxWitnesses)
		// What a witness says of its size is not signed, and can stop signing.
		u := v.serviceURL(at+".url", w.URL)
		loopback := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
		v.need(u.Scheme == "https" || loopback, at+".url", "url must be https, unless the witness is on loopback")
		v.need(u.RawQuery == "" && u.Fragment == "", at+".url",
			"url is what comes before /add-checkpoint, and has no query")
		v.need(!strings.HasSuffix(strings.TrimRight(u.Path, "/"), "/add-checkpoint"), at+".url",
			"url is what comes before /add-checkpoint; leave that out")
		key, err := cosig.ParseKey(w.Key)
		if err != nil {
			v.need(false, at+".key", "%v", err)
			return
		}
		v.need(!slices.ContainsFunc(keys, key.Same), at+".key", "an earlier witness has the same key")
		keys = append(keys, key)
	}
}

func (v *validator) timestamp(t *Timestamp) {
	if t != nil {
		v.serviceURL("audit.timestamp.url", t.URL)
		v.need(t.CACert != "", "audit.timestamp.ca_cert",
			"it needs ca_cert, a PEM file with the authority's root certificate")
	}
}

// serviceURL returns an empty URL for one that cannot be read. No message has the
// text, which may hold a secret.
func (v *validator) serviceURL(at, text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil {
		u = &url.URL{}
	}
	v.need(u.Hostname() != "" && (u.Scheme == "https" || u.Scheme == "http"), at,
		`it needs a url such as "https://example.com"`)
	v.need(u.User == nil, at, "url cannot have a user or a password")
	return u
}
