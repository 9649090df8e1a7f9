package recorder

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

// lockPatience outlasts a recorder that is just ending, or a flush of the run.
const lockPatience = 3 * time.Second

var errTorn = errors.New("the recorder ended while it wrote this line")

// awaitSpool is openSpool for a recorder, which cannot pass over a busy run.
func awaitSpool(dir, run string, room *room) (*spool, error) {
	for start := time.Now(); time.Since(start) < lockPatience; time.Sleep(20 * time.Millisecond) {
		if s, err := openSpool(dir, run, room); !errors.Is(err, errBusy) {
			return s, err
		}
	}
	return nil, interceptor.Errorf(interceptor.Invalid, "%w %q", errBusy, run).
		WithHint("wait for it to end, or give this run another name")
}

// resume opens a run, new or not, after its last record.
func (r *Recorder) resume(dir, run string, room *room) (err error) {
	if r.spool, err = awaitSpool(dir, run, room); err != nil {
		return err
	}
	r.records, err = os.OpenFile(filepath.Join(r.dir, recordsName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		r.spool.release()
		return err
	}
	r.chain.Last, r.size, err = r.spool.catchUp()
	if err != nil {
		r.records.Close()
		r.spool.release()
		return err
	}
	r.spool.wake()
	return nil
}

// catchUp brings the spool into line with the run's files after a kill, and
// returns the last digest and the size of the records. It spools the records that
// follow the last one that is sealed or spooled, since nothing else would ever
// cover them, and drops the digests that already have their receipt.
func (s *spool) catchUp() (last psi.Hash, size int64, err error) {
	known, err := sealedDigests(filepath.Join(s.run, receiptsName))
	if err != nil {
		return last, 0, err
	}
	for len(s.items) > 0 && known[s.items[0].digest] {
		s.remove(s.items[0])
	}
	for _, it := range s.items {
		known[it.digest] = true
	}
	digests, size, err := readRun(filepath.Join(s.run, recordsName))
	if err == nil {
		err = disk.MkdirAll(s.dir, 0o700)
	}
	if err != nil {
		return last, 0, err
	}
	s.count = 0
	for i, digest := range slices.Backward(digests) {
		if known[digest] {
			s.count = i + 1
			break
		}
	}
	for _, digest := range digests[s.count:] {
		s.push(digest, false)
	}
	if len(digests) > 0 {
		last = digests[len(digests)-1]
	}
	return last, size, nil
}

// sealedDigests returns the digests that a receipts file names.
func sealedDigests(path string) (map[psi.Hash]bool, error) {
	digests := map[psi.Hash]bool{}
	f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return digests, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(nil, maxReceipt)
	for lines.Scan() {
		if digest, ok := sealedDigest(lines.Bytes()); ok {
			digests[digest] = true
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return digests, nil
}

func sealedDigest(line []byte) (digest psi.Hash, ok bool) {
	var sealed struct {
		Receipt struct {
			Digest psi.Hash `json:"decision_hash"`
		} `json:"receipt"`
	}
	err := json.Unmarshal(line, &sealed)
	return sealed.Receipt.Digest, err == nil
}

// readRun returns the digests of a run's records, which must form a chain, and
// the size of their file. It first mends a last line that a crash tore.
func readRun(path string) (digests []psi.Hash, size int64, err error) {
	f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_RDWR)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	var chain psi.Chain
	for lines := bufio.NewReader(f); ; {
		line, err := lines.ReadBytes('\n')
		unfinished := errors.Is(err, io.EOF)
		if err != nil && !unfinished {
			return nil, 0, err
		}
		if len(line) == 0 {
			return digests, size, nil
		}
		record, err := psi.ParseRecord(line)
		if err != nil && unfinished {
			// The markers hold the line, and are longer than it, so they take its place.
			markers, err := chain.Keep(&psi.Input{Text: line, Source: "recorder", Cause: errTorn})
			if err == nil {
				err = writeRecords(f, &size, markers)
			}
			for _, marker := range markers {
				digests = append(digests, marker.Digest)
			}
			return digests, size, err
		}
		if err == nil && record.Prev != chain.Last {
			err = errors.New("its prev is not the digest of the record before it")
		}
		if err != nil {
			return nil, 0, interceptor.Errorf(interceptor.Invalid, "%s: line %d: %w", path, len(digests)+1, err).
				WithHint("the file is not as a recorder left it; sealhost psi verify says what was done to it")
		}
		digests, chain.Last, size = append(digests, record.Digest), record.Digest, size+int64(len(line))
		if unfinished {
			err := writeLine(f, &size, nil)
			return digests, size, err
		}
	}
}
