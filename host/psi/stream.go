package psi

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxRecord = 16 << 20
	maxRead   = 16 << 10
)

var (
	errTooLarge = errors.New("it is larger than the limit of 16 MiB")
	newline     = []byte("\n")
)

// A stream reads the JSON values of a file, and knows their lines. They may
// follow one another, or be the elements of an array.
type stream struct {
	in  meter
	dec *jsontext.Decoder
}

// A meter counts the lines that pass, and keeps a value from growing for ever.
type meter struct {
	r           io.Reader
	read, limit int64
	newlines    int
	err         error
}

func (m *meter) Read(p []byte) (int, error) {
	if m.read > m.limit {
		return 0, errTooLarge
	}
	n, err := m.r.Read(p[:min(len(p), maxRead)])
	m.read, m.err = m.read+int64(n), err
	m.newlines += bytes.Count(p[:n], newline)
	return n, err
}

func newStream(r io.Reader) *stream {
	s := &stream{in: meter{r: text.NewReader(r)}}
	s.dec = jsontext.NewDecoder(&s.in)
	return s
}

// next returns a value, valid until the next call, and the line on which it
// starts. What is wrong with the text is an error of kind Invalid.
func (s *stream) next() (value jsontext.Value, line int, err error) {
	for {
		s.in.limit = s.dec.InputOffset() + maxRecord + maxRead
		kind := s.dec.PeekKind()
		if kind == ']' || (kind == '[' && s.dec.StackDepth() == 0) {
			_, err = s.dec.ReadToken()
			if err == nil {
				continue
			}
		} else {
			value, err = s.dec.ReadValue()
		}
		unread := s.dec.UnreadBuffer()
		line = 1 + s.in.newlines - bytes.Count(unread, newline)
		if err == nil {
			return value, line - bytes.Count(value, newline), nil
		}
		space := len(unread) - len(bytes.TrimLeft(unread, " \t\r\n,"))
		line += bytes.Count(unread[:space], newline)
		if _, syntax := errors.AsType[*jsontext.SyntacticError](err); syntax || errors.Is(err, errTooLarge) {
			return nil, line, atLine(line, describeJSONError(err))
		}
		if s.in.err != nil && !errors.Is(s.in.err, io.EOF) {
			err = s.in.err // without the JSON library's words around it
		}
		return nil, line, err
	}
}

func atLine(line int, err error) error {
	return interceptor.Errorf(interceptor.Invalid, "line %d: %w", line, err)
}

// describeJSONError words an error of the JSON library for a user.
func describeJSONError(err error) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	meaning, misfit := errors.AsType[*json.SemanticError](err)
	switch {
	case misfit && meaning.Err != nil:
		return fmt.Errorf("at %.80q: %w", meaning.JSONPointer, describeJSONError(meaning.Err))
	case misfit:
		return fmt.Errorf("the value at %.80q has the wrong type", meaning.JSONPointer)
	case errors.Is(err, errTooLarge):
		return errTooLarge
	case !ok:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON is cut short")
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Errorf("duplicate member %.80q", syntax.JSONPointer.LastToken())
	case syntax.JSONPointer == "":
		return fmt.Errorf("not JSON: %w", syntax.Err)
	}
	return fmt.Errorf("bad JSON at %.80q: %w", syntax.JSONPointer, syntax.Err)
}
