package tree

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// A manifest lists the segments: for each its level, its node, the number of
// its postings and the size of its tally.
const (
	manifestMagic = "sealhost lookup 6\n"
	listedSize    = 1 + nodeSize + 8 + 4
)

var versionSum = crc32.ChecksumIEEE([]byte(manifestMagic))

func encodeManifest(segments []*segment) []byte {
	data := []byte(manifestMagic)
	for _, s := range segments {
		data = binary.BigEndian.AppendUint64(s.append(append(data, byte(s.level))), uint64(s.postings))
		data = binary.BigEndian.AppendUint32(data, uint32(s.tallySize))
	}
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// parseManifest returns nil for one that is missing or damaged.
func parseManifest(data []byte, origin string) (segments []*segment) {
	end := len(data) - sumSize
	if end < len(manifestMagic) || !bytes.HasPrefix(data, []byte(manifestMagic)) ||
		(end-len(manifestMagic))%listedSize != 0 ||
		crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil
	}
	var at journal.Head
	for b := range slices.Chunk(data[len(manifestMagic):end], listedSize) {
		s := &segment{level: int(b[0]), node: parseNode(b[1:]), start: at}
		s.postings = int64(binary.BigEndian.Uint64(b[1+nodeSize:]))
		s.tallySize = int64(binary.BigEndian.Uint32(b[1+nodeSize+8:]))
		s.start.Origin = origin
		if !s.mayFollow(segments) {
			return nil
		}
		segments, at = append(segments, s), s.head()
	}
	return segments
}

// mayFollow reports whether a builder could have put the segment after these.
func (s *segment) mayFollow(before []*segment) bool {
	if s.level > topLevel || (len(before) > 0 && s.level > before[len(before)-1].level) {
		return false
	}
	lines := linesAt(s.level)
	completesParent := s.level < topLevel && (s.start.Size/lines+1)%fanOut == 0
	return !completesParent && s.end-s.start.Offset >= lines && s.end > 0 &&
		s.postings >= 0 && s.postings <= lines*keysInLine && s.tallySize <= maxTally
}
