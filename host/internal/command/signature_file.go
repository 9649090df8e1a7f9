package command

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/internal/format/sigfile"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// keptForHints is how much of a pipe is kept, if only a hint could need it again.
const keptForHints = 4 << 20

// A signatureFile is one that has been read. It has either its bytes or an OpenPGP signature.
type signatureFile struct {
	file []byte
	pgp  *pgp.Signature
	// text is that of a cleartext signature.
	text *pgp.Document
}

func (a *app) readSignature(path string) (sig signatureFile, err error) {
	in, err := a.open(path)
	if err != nil {
		return sig, err
	}
	defer in.Close()
	r := bufio.NewReader(in)
	if pgp.IsClear(r) {
		sig.pgp, sig.text, err = pgp.ReadClear(r)
	} else if sig.file, err = readAtMost(path, r, maxSignatureFile); err == nil {
		sig.pgp, err = pgp.ReadDetached(sig.file)
	}
	return sig, err
}

// signatureOf returns where a file's signature is, if no flag says.
func (a *app) signatureOf(path string) string {
	found := slices.DeleteFunc([]string{path + ".sig", path + ".asc"}, func(beside string) bool {
		_, err := os.Stat(beside)
		return err != nil
	})
	if len(found) > 1 {
		a.notef("note: this checks %s; for %s, give --signature", found[0], found[1])
	}
	if len(found) > 0 {
		return found[0]
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if in, err := a.open(path); err == nil {
			defer in.Close()
			if pgp.IsClear(bufio.NewReader(in)) {
				return path
			}
		}
	}
	return path + ".sig"
}

func isBadSignature(err error) bool {
	failure, ok := errors.AsType[*certificate.Failure](err)
	return ok && failure.Reason == certificate.BadSignature
}

// verifyReadings has verify check the blob against each signature that the file
// can mean under the identity's keys. If none matches, the hint names a near miss.
func verifyReadings(
	ctx context.Context, h *node.Host, identity string, in io.Reader, file []byte,
	verify func(blob io.Reader, signature []byte) error,
) error {
	var keys []*registry.Key
	if ring, err := h.Keys.Registry().Keyring(ctx, identity); err == nil { // verify words the failure
		keys = ring.Variants()
	}
	var algorithms []interceptor.Algorithm
	for _, key := range keys {
		algorithms = append(algorithms, key.Algorithm)
	}
	readings := sigfile.Readings(file, algorithms)
	limit := keptForHints
	if len(readings) > 1 {
		limit = interceptor.MaxMessage
	}
	blob, again := rereadable(in, limit)
	var err error
	for _, signature := range readings {
		err = verify(blob, signature)
		if !isBadSignature(err) {
			return err
		}
		blob = again()
		if blob == nil {
			break
		}
	}
	if hint := sigfile.Explain(file, keys, blob); hint != "" {
		return interceptor.Errorf(interceptor.Denied, "%w", err).WithHint("%s", hint)
	}
	return err
}

// rereadable returns a reader of in, and a function that starts it over once it
// has been read. For a pipe of more than limit bytes, that function returns nil.
func rereadable(in io.Reader, limit int) (first io.Reader, again func() io.Reader) {
	if file, ok := in.(io.ReadSeeker); ok {
		if start, err := file.Seek(0, io.SeekCurrent); err == nil {
			return file, func() io.Reader {
				if _, err := file.Seek(start, io.SeekStart); err != nil {
					return nil
				}
				return file
			}
		}
	}
	kept := &limitedCopy{room: limit}
	return io.TeeReader(in, kept), func() io.Reader {
		if kept.room < 0 {
			return nil
		}
		return bytes.NewReader(kept.data)
	}
}

// A limitedCopy keeps what is written to it, unless that is more than it has room for.
type limitedCopy struct {
	data []byte
	room int
}

func (c *limitedCopy) Write(p []byte) (int, error) {
	if len(p) > c.room {
		c.data, c.room = nil, -1
	} else {
		c.data, c.room = append(c.data, p...), c.room-len(p)
	}
	return len(p), nil
}
