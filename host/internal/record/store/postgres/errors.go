package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"io/fs"
	"net"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sealhost/sealhost/interceptor"
)

// The server's error codes that are told apart.
const (
	codeRaised      = "P0001" // by one of our functions
	codeNoSchema    = "3F000"
	codeNoTable     = "42P01"
	codeNoFunction  = "42883"
	codeNoSetting   = "42704"
	codeNoDatabase  = "3D000"
	codeNoPrivilege = "42501"
	codeLockTimeout = "55P03"
	codeTooMany     = "53300"
	codeNotReady    = "57P03"
	classLogin      = "28"
	classShutdown   = "57P"
	classConnection = "08"
)

const (
	downHint = "check that PostgreSQL runs, and the URL that postgres under [store] names; " +
		"sealhost goes on by itself once it answers"
	urlHint = "check the URL that postgres under [store] names"
)

// A failure is an error of the database or its driver, in words that have no
// part of the URL. It does not wrap the original, which may.
type failure struct {
	text, code string
	// broken is true if an open connection was lost.
	broken bool
}

func (f *failure) Error() string { return f.text }

func codeOf(err error) string {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.code
	}
	return ""
}

// explain returns an error that may go to a caller, a log or the chain. Its kind
// is always Unavailable: even a wrong password can be put right under a running
// server, and is never the caller's fault.
func explain(err error) error {
	if _, explained := errors.AsType[*interceptor.Error](err); explained || err == nil {
		return err
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	f, hint := &failure{}, downHint
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		f.code = answer.Code
		f.text, hint = explainAnswer(answer, connecting)
		f.broken = strings.HasPrefix(f.code, classShutdown) || strings.HasPrefix(f.code, classConnection)
	} else {
		f.text, f.broken = explainLink(err, connecting)
	}
	f.broken = f.broken && !connecting
	return interceptor.Errorf(interceptor.Unavailable, "cannot use the database: %w", f).WithHint("%s", hint)
}

func explainAnswer(answer *pgconn.PgError, connecting bool) (text, hint string) {
	switch code := answer.Code; {
	case code == codeRaised:
		return answer.Message, answer.Hint
	case code == codeNoSchema || code == codeNoTable || code == codeNoFunction:
		return "it has no sealhost schema, or only a part of one", initHint
	case code == codeNoDatabase:
		return "the server has no database of that name", urlHint
	case strings.HasPrefix(code, classLogin):
		return "it refuses the role, its password or this machine",
			urlHint + ", and pg_hba.conf; the server's log has the cause"
	case code == codeTooMany:
		return "it has too many connections", "raise its limit, or lower pool_max_conns in the URL"
	case code == codeNotReady:
		return "it is starting, recovering or shutting down", downHint
	case connecting && (code == codeNoSetting || strings.HasPrefix(answer.Message, "unsupported startup parameter")):
		return answer.Message, "take that out of the URL"
	// These name the role or the database. A pooler may send them after the login.
	case connecting || strings.HasPrefix(code, classConnection):
		return "it refuses the connection, with the code " + code, urlHint + "; the server's log has the cause"
	case code == codeNoPrivilege:
		return answer.Message, initHint
	}
	return answer.Message, cmp.Or(answer.Hint, downHint)
}

func explainLink(err error, connecting bool) (text string, broken bool) {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	_, otherName := errors.AsType[x509.HostnameError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknownAuthority := errors.AsType[x509.UnknownAuthorityError](err)
	_, network := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded) || pgconn.Timeout(err):
		return "it does not answer in time", false
	case unresolved:
		return "its host name does not resolve", false
	case otherName:
		return "its TLS certificate is for another host name", false
	case untrusted || unknownAuthority:
		return "its TLS certificate has expired, or is not from the authority in sslrootcert", false
	case isErrno:
		return errno.Error(), true
	case network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, pgconn.ErrConnClosed):
		return "the connection was lost", true
	case connecting:
		return innermost(err).Error(), false
	}
	return err.Error(), false
}

// innermost drops the driver's wrappers, which name the user and the address.
func innermost(err error) error {
	for {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			all := joined.Unwrap()
			err = all[len(all)-1]
		} else if inner := errors.Unwrap(err); inner != nil {
			err = inner
		} else {
			return err
		}
	}
}

func badURL(err error) error {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return interceptor.Errorf(interceptor.Invalid, "the database's URL names a file that cannot be read: %w",
			file.Err).
			WithHint("check its sslrootcert, sslcert, sslkey and service")
	}
	return interceptor.Errorf(interceptor.Invalid, "the database's URL is not valid").
		WithHint("write it like postgres://ROLE:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full, " +
			"and percent-encode the password")
}
