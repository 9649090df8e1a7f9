package pgp

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
)

// The lines that frame a cleartext signature.
const (
	beginMessage   = "-----BEGIN PGP SIGNED MESSAGE-----"
	beginSignature = "-----BEGIN " + signatureBlock + "-----"
	endSignature   = "-----END " + signatureBlock + "-----"
)

const (
	// maxLine is below the longest that gpg reads in a cleartext signature.
	maxLine   = 19_000
	maxArmour = 64 << 10
)

// A Document is a file, hashed as OpenPGP signs it.
type Document struct {
	hash crypto.Hash
	sum  hash.Hash
	// isText is true for a cleartext signature's. It is then hashed by its lines.
	isText bool
	lines  int
}

func signatureType(isText bool) byte {
	if isText {
		return ofText
	}
	return ofBinary
}

// addLine leaves out the white space at a line's end, and the last line end.
func (d *Document) addLine(line []byte) {
	if d.lines++; d.lines > 1 {
		d.sum.Write([]byte("\r\n"))
	}
	d.sum.Write(trimEnd(line))
}

func trimEnd(line []byte) []byte { return bytes.TrimRight(line, " \t\r\n") }

// hashDocument reads a file. If it is text, shown gets its lines as a cleartext signature has them.
func hashDocument(r io.Reader, h crypto.Hash, isText bool, shown io.Writer) (*Document, error) {
	d := &Document{hash: h, sum: h.New(), isText: isText}
	if !isText {
		if _, err := io.Copy(d.sum, r); err != nil {
			return nil, invalid("%w", err)
		}
		return d, nil
	}
	const detach = "sign it with a detached signature: --format pgp"
	for lines := bufio.NewReaderSize(r, 2*maxLine); ; {
		line, err := lines.ReadSlice('\n')
		switch {
		case len(line) > maxLine:
			return nil, invalid("line %d is longer than the limit of 19,000 bytes for cleartext", d.lines+1).
				WithHint(detach)
		case err != nil && !errors.Is(err, io.EOF):
			return nil, invalid("%w", err)
		case bytes.IndexByte(line, 0) >= 0:
			return nil, invalid("line %d has a zero byte, so the file is binary, or is UTF-16", d.lines+1).
				WithHint(detach)
		case len(line) == 0 && d.lines > 0:
			return d, nil
		}
		d.addLine(line)
		escape := ""
		if bytes.HasPrefix(line, []byte("-")) {
			escape = "- "
		}
		if _, err := fmt.Fprintf(shown, "%s%s\n", escape, bytes.TrimSuffix(line, []byte("\n"))); err != nil {
			return nil, err
		}
	}
}

// IsClear reports whether a cleartext signature is next in r. It reads nothing.
func IsClear(r *bufio.Reader) bool {
	start, _ := r.Peek(r.Size())
	return bytes.Contains(start, []byte(beginMessage))
}

// ReadClear reads a cleartext signature. It refuses any text in the file that is not signed.
func ReadClear(r io.Reader) (*Signature, *Document, error) {
	lines := bufio.NewScanner(r)
	next := func() string {
		lines.Scan()
		return string(trimEnd(lines.Bytes()))
	}
	first := strings.TrimPrefix(next(), "\uFEFF")
	for first == "" && lines.Scan() {
		first = string(trimEnd(lines.Bytes()))
	}
	name, hasHash := strings.CutPrefix(next(), "Hash: ")
	d := &Document{hash: ParseHash(name), isText: true}
	if first != beginMessage || !hasHash || d.hash == 0 || next() != "" {
		return nil, nil, denied("the cleartext signature has text before it, or another header than one Hash of SHA-2")
	}
	d.sum = d.hash.New()
	for lines.Scan() && string(trimEnd(lines.Bytes())) != beginSignature {
		line, escaped := bytes.CutPrefix(lines.Bytes(), []byte("- "))
		if !escaped && bytes.HasPrefix(line, []byte("-")) {
			return nil, nil, denied("line %d of the cleartext starts with a dash that is not escaped", d.lines+1)
		}
		d.addLine(line)
	}
	var block []byte
	for len(block) <= maxArmour && lines.Scan() {
		block = append(append(block, lines.Bytes()...), '\n')
	}
	if lines.Err() != nil || len(block) > maxArmour || !bytes.HasSuffix(bytes.TrimSpace(block), []byte(endSignature)) {
		return nil, nil, denied("the cleartext signature is cut short, or has text after it")
	}
	s, err := readArmoured(block)
	return s, d, err
}

// Name says which bytes are signed, by their hash.
func (d *Document) Name() string { return documentName(d.hash, d.isText, d.sum.Sum(nil)) }

func documentName(h crypto.Hash, isText bool, digest []byte) string {
	if isText {
		return fmt.Sprintf("text:%s:%x", hashName(h), digest)
	}
	return fmt.Sprintf("binary:%s:%x", hashName(h), digest)
}

// CheckName returns an error of kind Denied unless a file is the document with the [Document.Name].
func CheckName(r io.Reader, name string) error {
	form, rest, _ := strings.Cut(name, ":")
	hashName, _, _ := strings.Cut(rest, ":")
	d, err := hashDocument(r, cmp.Or(ParseHash(hashName), crypto.SHA256), form == "text", io.Discard)
	if err != nil {
		return denied("it is not what is signed: %v", err)
	} else if d.Name() != name {
		return denied("it is not what is signed")
	}
	return nil
}
