package postgres

import (
	"slices"
	"strings"
)

// withoutMD5 returns a value of require_auth that allows no more than the given
// one, and not MD5. Under fips140=only, the driver panics in an MD5 login.
func withoutMD5(requireAuth string) string {
	methods := strings.Fields(strings.ReplaceAll(requireAuth, ",", " "))
	listsRefused := len(methods) == 0 || strings.HasPrefix(methods[0], "!")
	methods = slices.DeleteFunc(methods, func(method string) bool { return strings.TrimPrefix(method, "!") == "md5" })
	if listsRefused {
		return strings.Join(append(methods, "!md5"), ",")
	}
	if len(methods) == 0 { // an empty list would allow every method
		return "!password,!md5,!gss,!sspi,!scram-sha-256,!oauth,!none"
	}
	return strings.Join(methods, ",")
}
