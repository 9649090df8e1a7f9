package vc

import (
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// maxName keeps the name of a certificate's copy within what file systems allow.
const maxName = 255 - len("_vc.json")

// IsPlainName reports whether s is one printable element of a path.
func IsPlainName(s string) bool {
	return len(s) <= maxName && s != "." && filepath.IsLocal(s) && utf8.ValidString(s) &&
		!strings.ContainsAny(s, `/\`) && !strings.ContainsFunc(s, unicode.IsControl)
}

// CheckRunID returns an error of kind Invalid unless the ID is a plain name.
func CheckRunID(runID string) error {
	if !IsPlainName(runID) {
		return interceptor.Errorf(interceptor.Invalid, "the run ID %q is not the name of a folder", text.Name(runID)).
			WithHint("give --run-id the name of a folder inside the runs folder, not a path")
	}
	return nil
}

// CheckGitHash refuses an abbreviation so short that other commits match it.
func CheckGitHash(hash string) error {
	if hash != "" && (len(hash) < 7 || len(hash) > 64 || strings.Trim(hash, "0123456789abcdefABCDEF") != "") {
		return interceptor.Errorf(interceptor.Invalid, "the commit %q is not 7 to 64 hex digits", text.Name(hash)).
			WithHint("use the output of git rev-parse HEAD")
	}
	return nil
}

// IsScore reports whether x is from 0 to 1, which NaN is not.
func IsScore(x float64) bool { return x >= 0 && x <= 1 }

// Abbreviate shortens a hash for people to read.
func Abbreviate(hash string) string { return text.Name(hash[:min(len(hash), 16)]) }
