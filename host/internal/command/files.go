package command

import (
	"context"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/interceptor"

	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/internal/text"
)

// open returns the file that an argument names, or standard input for "-".
func (a *app) open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.stdin), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, usagef("%w", err)
	}
	return f, nil
}

// readFile reads an argument's file of at most limit bytes.
func (a *app) readFile(path string, limit int64) ([]byte, error) {
	f, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readAtMost(path, f, limit)
}

func readAtMost(path string, r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, usagef("%w", err)
	}
	if int64(len(data)) > limit {
		return nil, usagef("%s is larger than the limit of %d bytes", path, limit)
	}
	return data, nil
}

// readCertificate reads the file or URL of --certificate. It returns nil for "".
func (a *app) readCertificate(ctx context.Context, s *session.Session, source string) ([]byte, error) {
	if s.Server != nil {
		if runID, ok := strings.CutPrefix(source, s.Server.URL()+"/v1/certificates/"); ok {
			return s.Server.Certificate(ctx, runID)
		}
	}
	switch {
	case source == "":
		return nil, nil
	case strings.HasPrefix(source, "https://") || strings.HasPrefix(source, "http://"):
		return client.Download(ctx, source, certificate.MaxSize)
	}
	return a.readFile(source, certificate.MaxSize)
}

// sameFile reports whether two paths name one existing file.
func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// A decimalFlag is an int. The library's own would read 030 as octal.
type decimalFlag int

func (d *decimalFlag) Type() string   { return "int" }
func (d *decimalFlag) String() string { return strconv.Itoa(int(*d)) }

func (d *decimalFlag) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil {
		return errors.New("must be a whole number")
	}
	*d = decimalFlag(n)
	return nil
}

// An algorithmFlag is an algorithm's name, in any letter case.
type algorithmFlag struct{ interceptor.Algorithm }

func (f *algorithmFlag) Type() string   { return "name" }
func (f *algorithmFlag) String() string { return string(f.Algorithm) }

func (f *algorithmFlag) Set(text string) (err error) {
	if f.Algorithm, err = interceptor.ParseAlgorithm(text); err != nil {
		return errors.New(interceptor.HintOf(err))
	}
	return nil
}

// A timeFlag is what [text.TypedTime] reads.
type timeFlag struct{ time.Time }

func (t *timeFlag) Type() string { return "time" }

func (t *timeFlag) String() string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

func (t *timeFlag) Set(written string) (err error) {
	t.Time, err = text.TypedTime(written)
	return err
}
