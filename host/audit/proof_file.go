package audit

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/interceptor"
)

// MaxProofFile is the size in bytes of the largest file that [ParseProofs] reads.
const MaxProofFile = 16 << 20

const (
	maxProofs = 256
	// maxProofHashes is the height of the largest tree.
	maxProofHashes = 63

	proofFormat = "c2sp.org/tlog-proof@"
	proofHeader = proofFormat + "v1"
	// signatureMark begins each signature line of a note.
	signatureMark = "\u2014 "
	byteOrderMark = "\ufeff"
)

// FormatProofs returns inclusion proofs as a proof file.
//
// A proof file is one or more proofs in the form of c2sp.org/tlog-proof@v1, one
// after the other with nothing between them. Each has its entry's line, without
// the newline, as the extra data. That line is the leaf, so a proof that checks
// authenticates it. A proof ends with the last signature line of its checkpoint.
// Their order means nothing, and each may be of another chain, so two proof
// files joined are a proof file.
func FormatProofs(proofs ...*Proof) ([]byte, error) {
	if proofs = flatten(proofs); len(proofs) == 0 || len(proofs) > maxProofs {
		return nil, interceptor.Errorf(interceptor.Invalid, "a proof file holds from 1 to %d proofs, not %d",
			maxProofs, len(proofs))
	}
	var file []byte
	for _, p := range proofs {
		if p.Entry == "" || p.OldCheckpoint != "" || p.Seq < 0 {
			return nil, interceptor.Errorf(interceptor.Invalid,
				"only the proof of an entry can be written as a tlog-proof")
		}
		c, err := ParseCheckpoint([]byte(p.Checkpoint))
		if err != nil {
			return nil, err
		}
		file = fmt.Appendf(file, "%s\nextra %s\nindex %d\n",
			proofHeader, base64.StdEncoding.EncodeToString([]byte(p.Entry)), p.Seq)
		for _, hash := range p.Hashes {
			file = fmt.Appendln(file, hash)
		}
		file = append(append(file, '\n'), c.Note...)
	}
	return file, nil
}

// ParseProofs reads a proof file, or proofs in JSON: one, several in a row, or a
// list. It allows a byte order mark, CRLF, and blank lines around each proof. It
// returns at least one proof and checks none; [Proof.Check] does.
func ParseProofs(data []byte) ([]*Proof, error) {
	proofs, err := parseProofs(data)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "not a proof: %w", err).
			WithHint("use the output of sealhost audit prove")
	}
	return proofs, nil
}

func parseProofs(data []byte) (proofs []*Proof, err error) {
	if len(data) > MaxProofFile {
		return nil, errors.New("it is larger than the limit of 16 MiB")
	}
	data = interceptor.DecodeText(data)
	if start := bytes.TrimSpace(data); bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("[")) {
		proofs, err = parseJSONProofs(data)
	} else {
		proofs, err = parseTextProofs(string(data))
	}
	if err == nil && len(proofs) == 0 {
		return nil, errors.New("it is empty")
	}
	if proofs = flatten(proofs); len(proofs) > maxProofs {
		return nil, errTooManyProofs
	}
	return proofs, err
}

var errTooManyProofs = fmt.Errorf("it has more than the limit of %d proofs", maxProofs)

func parseJSONProofs(data []byte) (proofs []*Proof, err error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(data))
	for {
		kind := dec.PeekKind()
		if kind != '{' {
			_, err := dec.ReadToken()
			switch {
			case errors.Is(err, io.EOF):
				return proofs, nil
			case err != nil:
				return nil, err
			case (kind != '[' && kind != ']') || dec.StackDepth() > 1:
				return nil, errors.New("its JSON has a value that is no object")
			}
			continue
		}
		if len(proofs) == maxProofs {
			return nil, errTooManyProofs
		}
		var p Proof
		if err := json.UnmarshalDecode(dec, &p); err != nil {
			return nil, err
		}
		proofs = append(proofs, &p)
	}
}

func parseTextProofs(text string) (proofs []*Proof, err error) {
	r := &proofReader{rest: text}
	for r.next(); !r.ended; {
		if strings.TrimPrefix(r.line, byteOrderMark) == "" {
			r.next()
			continue
		}
		if len(proofs) == maxProofs {
			return nil, errTooManyProofs
		}
		p, err := r.proof()
		if err != nil && r.ended {
			return nil, fmt.Errorf("it is cut short after line %d", r.number)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", r.number, err)
		}
		proofs = append(proofs, p)
	}
	return proofs, nil
}

// A proofReader stands on one line of a proof file. Each method that reads a
// part leaves it on the line after that part, or on the line that is wrong.
type proofReader struct {
	line, rest string
	number     int
	ended      bool
}

// next drops the space at the end of a line, and with it the CR of CRLF. No line
// that sealhost signs ends in space, so this restores the signed text.
func (r *proofReader) next() {
	if r.rest == "" {
		r.line, r.ended = "", true
		return
	}
	r.line, r.rest, _ = strings.Cut(r.rest, "\n")
	r.line = strings.TrimRight(r.line, " \t\r")
	r.number++
}

func (r *proofReader) proof() (p *Proof, err error) {
	p = &Proof{}
	if err := r.header(); err != nil {
		return nil, err
	}
	if p.Entry, err = r.extra(); err != nil {
		return nil, err
	}
	if p.Seq, err = r.index(); err != nil {
		return nil, err
	}
	if p.Hashes, err = r.hashes(); err != nil {
		return nil, err
	}
	p.Checkpoint, err = r.checkpoint()
	return p, err
}

func (r *proofReader) header() error {
	line := strings.TrimPrefix(r.line, byteOrderMark) // each of two joined files may have one
	switch {
	case line == proofHeader:
		r.next()
		return nil
	case strings.HasPrefix(line, proofHeader+"\r"):
		return errors.New("its lines end in CR alone")
	case strings.HasPrefix(line, proofFormat):
		return fmt.Errorf("%.40q is not the version that this release reads, %s", line, proofHeader)
	}
	return fmt.Errorf("a proof begins with %s or with {, and not with %.40q", proofHeader, line)
}

func (r *proofReader) extra() (string, error) {
	encoded, ok := strings.CutPrefix(r.line, "extra ")
	if !ok {
		return "", errors.New(`there is no "extra" line, which holds the audit entry`)
	}
	entry, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(entry) == 0 {
		return "", errors.New("the extra data is not base64 on one line")
	}
	r.next()
	return string(entry), nil
}

func (r *proofReader) index() (int64, error) {
	text, ok := strings.CutPrefix(r.line, "index ")
	if !ok {
		return 0, errors.New(`"index" must follow the extra data, which is one long line`)
	}
	index, err := strconv.ParseInt(text, 10, 64)
	if err != nil || index < 0 || text != strconv.FormatInt(index, 10) {
		return 0, fmt.Errorf("the index is %.40q", text)
	}
	r.next()
	return index, nil
}

func (r *proofReader) hashes() (hashes []tlog.Hash, err error) {
	for ; r.line != ""; r.next() {
		hash, err := tlog.ParseHash(r.line)
		if err != nil {
			return nil, fmt.Errorf("%.60q is neither a hash nor the empty line before the checkpoint", r.line)
		}
		if len(hashes) == maxProofHashes {
			return nil, fmt.Errorf("there are more than the limit of %d hashes", maxProofHashes)
		}
		hashes = append(hashes, hash)
	}
	r.next()
	return hashes, nil
}

// checkpoint reads a note: its text, an empty line, and its signature lines.
func (r *proofReader) checkpoint() (string, error) {
	if r.line == "" {
		return "", errors.New("the checkpoint must follow one empty line")
	}
	var note strings.Builder
	for ; r.line != ""; r.next() {
		note.WriteString(r.line + "\n")
	}
	note.WriteString("\n")
	r.next()
	if !strings.HasPrefix(r.line, signatureMark) {
		return "", errors.New("the checkpoint's signature must begin with an em dash (U+2014); keep the file in UTF-8")
	}
	for ; strings.HasPrefix(r.line, signatureMark); r.next() {
		note.WriteString(r.line + "\n")
	}
	return note.String(), nil
}
