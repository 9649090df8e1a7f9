package journal

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
)

// maxSupersedes keeps a genesis small, however often a log was resumed or rolled over.
// It would otherwise outgrow an entry, and cost the mirror an object for each origin.
const maxSupersedes = 64

// An origin becomes part of object and folder names.
var originPattern = regexp.MustCompile(`^sealhost/[0-9a-z]+$`)

// ValidOrigin reports whether origin is one that a journal can have.
func ValidOrigin(origin string) bool {
	return len(origin) <= len("sealhost/")+64 && originPattern.MatchString(origin)
}

// ReadGenesis returns line 0.
func ReadGenesis(r io.ReaderAt) (*Header, error) {
	line, err := bufio.NewReader(io.NewSectionReader(r, 0, MaxEntry)).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	line = bytes.TrimSuffix(line, []byte("\n"))
	var h Header
	if !h.parse(line) {
		return nil, fmt.Errorf("line 1 %s", notAnEntry(line))
	}
	return &h, h.checkGenesis()
}

func (h *Header) checkGenesis() error {
	switch {
	case h.Event == Genesis && h.Version > Version:
		return fmt.Errorf("it has format version %d, which needs a newer sealhost", h.Version)
	case h.Event != Genesis || h.Seq != 0 || h.Prev != Hash{} || h.Version != Version || !ValidOrigin(h.Origin),
		h.Previous != nil && !ValidOrigin(h.Previous.Origin):
		return errors.New("it does not start with a genesis entry: lines were removed or changed")
	}
	return nil
}

// notAnEntry says what is wrong with a line, as far as that can be told.
func notAnEntry(line []byte) string {
	switch {
	case bytes.HasSuffix(line, []byte("}\r")):
		return "ends in CRLF: the line ends were converted, and a hashed file must be copied byte for byte"
	case bytes.HasPrefix(line, []byte("\xef\xbb\xbf")), bytes.HasPrefix(line, []byte("\xff\xfe")):
		return "starts with a byte order mark: an editor saved it, and a hashed file must be copied byte for byte"
	}
	return "is not an entry"
}

// NewGenesis returns line 0 of a journal with a fresh origin, and the head after it.
// Of supersedes it keeps the newest.
func NewGenesis(previous *Head, supersedes []string) ([]byte, Head, error) {
	id := make([]byte, 16)
	rand.Read(id)
	h := Header{Envelope: Head{}.Next(Genesis), Version: Version, Origin: "sealhost/" + hex.EncodeToString(id)}
	h.Supersedes = supersedes[max(len(supersedes)-maxSupersedes, 0):]
	if previous != nil {
		h.Previous = &Head{Origin: previous.Origin, Size: previous.Size, Hash: previous.Hash}
	}
	line, err := Marshal(&h)
	return line, Head{Origin: h.Origin}.After(line), err
}

// Replaces reports whether the genesis h was written to take the place of the
// journal with the given origin.
func (h *Header) Replaces(origin string) bool {
	return (h.Previous != nil && h.Previous.Origin == origin) || slices.Contains(h.Supersedes, origin)
}
