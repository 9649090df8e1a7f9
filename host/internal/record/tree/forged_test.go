package tree

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// The checksums find damage. Whoever can write the index can also make them right.
func TestAForgedIndexPassesNoLineAndNoProof(t *testing.T) {
	t.Parallel()
	ctx, path := t.Context(), filepath.Join(t.TempDir(), file.ChainName)
	grow(t, path, 2400)
	lines := bytes.Split(testkit.Must(os.ReadFile(path)), []byte("\n"))
	isLine := map[string]bool{}
	for _, line := range lines {
		isLine[string(line)] = true
	}
	honest := testkit.Must(indexOf(path).View(ctx))
	defer honest.Close()
	size, root := honest.Head.Size, testkit.Must(tlog.TreeHash(honest.Head.Size, honest))
	tiles := testkit.Must(honest.reader.nodes(honest.segments[0], 0, 0))

	random := rand.New(rand.NewPCG(3, 4))
	for range 60 {
		s, nodes, n := *honest.segments[0], slices.Clone(tiles), random.IntN(fanOut)
		switch random.IntN(3) {
		case 0:
			nodes[n].end += random.Int64N(400) - 200
		case 1:
			nodes[n].end = random.Int64() >> random.IntN(63) * (1 - 2*random.Int64N(2))
		default:
			nodes[n].root[0]++
		}
		nodes[n].earliest, nodes[n].latest = int64(random.IntN(2)), 1 // a search may then begin after it
		key := SubjectKey("forged")
		s.encode([][]node{nodes}, []posting{{key, random.Int64N(2 * s.end)}}, tally{"forged": 1})
		volume := honest.reader.volume
		testkit.OK(t, volume.Save(ctx, s.name(), s.unsaved))
		testkit.OK(t, volume.Save(ctx, store.TreeIndex, encodeManifest(append([]*segment{&s}, honest.segments[1:]...))))

		v, seq := testkit.Must(indexOf(path).View(ctx)), int64(n)*tileLines+random.Int64N(2*tileLines)
		for _, q := range []Search{{}, {FromSeq: seq}, {Terms: []Term{{Keys: []Key{key}}}}} {
			_ = v.Visit(&q, func(_ int64, line []byte) error { // it may refuse
				if !isLine[string(line)] {
					t.Fatalf("%q passed for a line", line)
				}
				return nil
			})
		}
		if got, err := v.Lines(seq, 1); err == nil && !bytes.Equal(got[0], lines[seq]) {
			t.Fatalf("%q passed for line %d", got[0], seq)
		}
		proof, err := tlog.ProveRecord(size, seq, v)
		if err == nil && tlog.CheckRecord(proof, size, root, seq, tlog.RecordHash(lines[seq])) == nil &&
			!slices.Equal(proof, testkit.Must(tlog.ProveRecord(size, seq, honest))) {
			t.Fatalf("a forged proof of line %d passed", seq)
		}
		v.Close()
	}
}

func FuzzManifest(f *testing.F) {
	manifest := encodeManifest([]*segment{{level: 1, node: node{end: 1 << 20}, postings: 9}, {node: node{end: 1 << 21}}})
	f.Add(manifest[:len(manifest)-sumSize])
	f.Add([]byte(manifestMagic))
	f.Fuzz(func(t *testing.T, body []byte) {
		data := binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body))
		segments := parseManifest(data, "origin")
		if segments != nil && !bytes.Equal(encodeManifest(segments), data) {
			t.Error("it is written back as other bytes")
		}
		for _, s := range segments {
			if s.end <= s.start.Offset {
				t.Errorf("a segment runs from byte %d to %d", s.start.Offset, s.end)
			}
			if s.start.Size%linesAt(s.level) != 0 {
				t.Errorf("a segment of level %d begins at line %d", s.level, s.start.Size)
			}
		}
	})
}
