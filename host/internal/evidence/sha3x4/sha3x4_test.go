package sha3x4

import (
	"bytes"
	"crypto/fips140"
	"crypto/sha3"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
)

var errBroken = errors.New("broken")

// A sample is a stream that reads as awkwardly as it is told to.
type sample struct {
	data []byte
	// maxRead is the most that one Read returns.
	maxRead int
	// ending is io.EOF or errBroken. If early, it comes with the last bytes.
	ending error
	early  bool

	at         int
	ended      bool
	readsAfter int // its ending
	dones      int
	sum        [Size]byte
	err        error
}

func (s *sample) Read(p []byte) (int, error) {
	if s.ended {
		s.readsAfter++
	}
	n := copy(p[:min(len(p), s.maxRead)], s.data[s.at:])
	s.at += n
	if s.at == len(s.data) && (n == 0 || s.early) {
		s.ended = true
		return n, s.ending
	}
	return n, nil
}

func (s *sample) Done(sum [Size]byte, err error) {
	s.dones++
	s.sum, s.err = sum, err
}

// ways has each way to hash many streams. The lanes are tested on any processor,
// since circl has a slow permutation for those without AVX2.
var ways = map[string]func(*Hasher, func() Stream){
	"All":   (*Hasher).All,
	"lanes": (*Hasher).allInLanes,
	"One": func(h *Hasher, next func() Stream) {
		for s := next(); s != nil; s = next() {
			h.One(s)
		}
	},
}

// check hashes the samples in each way, and compares with the standard library.
func check(t *testing.T, h *Hasher, samples []sample) {
	t.Helper()
	for name, hash := range ways {
		streams := append([]sample(nil), samples...)
		asked := 0
		hash(h, func() Stream {
			asked++
			if asked > len(streams) {
				return nil
			}
			unfinished := 0
			for _, s := range streams[:asked] {
				unfinished += 1 - s.dones
			}
			if unfinished > Lanes {
				t.Fatalf("%s: %d streams are unfinished at once", name, unfinished)
			}
			return &streams[asked-1]
		})
		if asked != len(streams)+1 {
			t.Fatalf("%s: asked %d times for %d streams", name, asked, len(streams))
		}
		for i, s := range streams {
			wantSum, wantErr := sha3.Sum256(s.data), error(nil)
			if errors.Is(s.ending, errBroken) {
				wantSum, wantErr = [Size]byte{}, errBroken
			}
			which := fmt.Sprintf("%s: stream %d of %d, with %d bytes", name, i, len(streams), len(s.data))
			switch {
			case s.dones != 1:
				t.Fatalf("%s: Done was called %d times", which, s.dones)
			case s.readsAfter != 0:
				t.Fatalf("%s: it was read after its end", which)
			case !errors.Is(s.err, wantErr):
				t.Fatalf("%s: the error is %v, want %v", which, s.err, wantErr)
			case s.sum != wantSum:
				t.Fatalf("%s: the hash is %x, want %x", which, s.sum, wantSum)
			}
		}
	}
}

func noise(length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestEveryShortLengthInEveryLane(t *testing.T) {
	data := noise(4 * rate)
	var h Hasher
	for length := range 3*rate + 2 {
		samples := make([]sample, Lanes)
		for i := range samples {
			samples[i] = sample{data: data[i : i+length], maxRead: readSize, ending: io.EOF}
		}
		check(t, &h, samples)
	}
}

func TestEqualsTheStandardLibrary(t *testing.T) {
	data := noise(3 * readSize)
	var h Hasher
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		pick := func(values ...int) int { return values[r.IntN(len(values))] }
		samples := make([]sample, r.IntN(3*Lanes))
		for i := range samples {
			nearBlock := rate*(1+r.IntN(5)) + r.IntN(5) - 2
			nearRead := pick(readSize, readSize/rate*rate, readSize+rate, 2*readSize) + r.IntN(3) - 1
			length := pick(0, r.IntN(rate), nearBlock, nearBlock, r.IntN(5000), r.IntN(5000), nearRead)
			samples[i] = sample{
				data:    data[r.IntN(1000):][:length],
				maxRead: pick(1+r.IntN(rate), rate, rate+1, 1+r.IntN(5000), readSize, readSize),
				ending:  io.EOF,
				early:   r.IntN(2) == 0,
			}
			if r.IntN(6) == 0 {
				samples[i].ending = errBroken
			}
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { check(t, &h, samples) })
	}
}

func TestOffInFIPSMode(t *testing.T) {
	const mode = "fips140=on"
	if fips140.Enabled() {
		if Enabled() {
			t.Fatal("the lanes are on in FIPS mode")
		}
		return
	}
	if !hasAssembly {
		t.Skip("this build has no lanes to turn off")
	}
	if os.Getenv("GODEBUG") == mode {
		t.Fatal(mode, "did not turn FIPS mode on")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestOffInFIPSMode$")
	cmd.Env = append(os.Environ(), "GODEBUG="+mode)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// FuzzAll makes a stream of each three bytes of plan: two for its length, and
// one for how it reads.
func FuzzAll(f *testing.F) {
	f.Add([]byte("text"), []byte{0, 135, 0, 0, 136, 1, 0, 137, 2, 0, 0, 3, 255, 255, 252, 1, 16, 9})
	f.Fuzz(func(t *testing.T, text, plan []byte) {
		text = append(bytes.Clone(text), 0)
		data := bytes.Repeat(text, 2*readSize/len(text)+1)
		var samples []sample
		for ; len(plan) >= 3 && len(samples) < 4*Lanes; plan = plan[3:] {
			length, how := int(plan[0])<<8|int(plan[1]), int(plan[2])
			s := sample{data: data[len(samples):][:length], maxRead: 1 + how*how, ending: io.EOF, early: how&1 != 0}
			if how&6 == 2 {
				s.ending = errBroken
			}
			samples = append(samples, s)
		}
		check(t, new(Hasher), samples)
	})
}

func BenchmarkAll(b *testing.B) {
	data := noise(256 << 10)
	for streams := 1; streams <= Lanes; streams++ {
		b.Run(fmt.Sprint(streams, " streams"), func(b *testing.B) {
			b.SetBytes(int64(streams * len(data)))
			var h Hasher
			for b.Loop() {
				left := streams
				h.All(func() Stream {
					if left == 0 {
						return nil
					}
					left--
					return &sample{data: data, maxRead: readSize, ending: io.EOF}
				})
			}
		})
	}
}
