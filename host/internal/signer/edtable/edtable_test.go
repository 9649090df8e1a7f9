package edtable

import (
	"bytes"
	"crypto/ed25519"
	"crypto/fips140"
	"encoding/hex"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"filippo.io/edwards25519"
)

func randomBytes(r *rand.ChaCha8, n int) []byte {
	b := make([]byte, n)
	_, _ = r.Read(b)
	return b
}

func newKey(r *rand.ChaCha8) (ed25519.PublicKey, ed25519.PrivateKey) {
	private := ed25519.NewKeyFromSeed(randomBytes(r, ed25519.SeedSize))
	return ed25519.PublicKey(private[ed25519.SeedSize:]), private
}

// agree returns the answer of the standard library, which the table must share.
func agree(t *testing.T, table *table, message, signature []byte) bool {
	t.Helper()
	want := ed25519.Verify(table.key, message, signature)
	if got := table.verify(message, signature); got != want {
		t.Fatalf("key %x, message %x, signature %x: got %t, want %t", table.key, message, signature, got, want)
	}
	return want
}

// addOrder returns the signature with the group's order added to S.
func addOrder(signature []byte) []byte {
	order, _ := new(big.Int).SetString("1000000000000000000000000000000014def9dea2f79cd65812631a5cf5d3ed", 16)
	s := slices.Clone(signature[32:])
	slices.Reverse(s)
	order.Add(order, new(big.Int).SetBytes(s)).FillBytes(s)
	slices.Reverse(s)
	return slices.Concat(signature[:32], s)
}

func TestEqualsTheStandardLibrary(t *testing.T) {
	t.Parallel()
	r := rand.NewChaCha8([32]byte{1})
	for range 8 {
		public, private := newKey(r)
		table := newTable(public)
		for length := range 64 {
			message := randomBytes(r, length*5)
			signature := ed25519.Sign(private, message)
			if !agree(t, table, message, signature) {
				t.Fatal("a good signature failed")
			}
			flipped := slices.Clone(signature)
			flipped[length] ^= 1 << (r.Uint64() % 8)
			for _, bad := range [][]byte{flipped, addOrder(signature), signature[:length], slices.Concat(signature, []byte{0}), randomBytes(r, 64)} {
				if agree(t, table, message, bad) {
					t.Fatalf("%x passed", bad)
				}
			}
			if agree(t, table, append(message, 0), signature) {
				t.Fatal("another message passed")
			}
		}
	}
}

// Implementations of Ed25519 differ on points of small order, and on encodings
// that are not canonical.
func TestEqualsTheStandardLibraryOnOddPoints(t *testing.T) {
	t.Parallel()
	encoded, _ := hex.DecodeString("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05")
	orderEight, err := new(edwards25519.Point).SetBytes(encoded)
	if err != nil {
		t.Fatal(err)
	}
	// The neutral point with the sign of x set, and with p added to y.
	points := [][]byte{
		slices.Concat([]byte{1}, make([]byte, 30), []byte{0x80}),
		slices.Concat([]byte{0xee}, bytes.Repeat([]byte{0xff}, 30), []byte{0x7f}),
	}
	for p := edwards25519.NewIdentityPoint(); len(points) < 10; p.Add(p, orderEight) {
		points = append(points, p.Bytes())
	}
	answers := map[bool]int{}
	for _, key := range points {
		table := newTable(key)
		for _, r := range points {
			for message := range byte(8) {
				answers[agree(t, table, []byte{message}, slices.Concat(r, make([]byte, 32)))]++
			}
		}
	}
	if answers[true] == 0 || answers[false] == 0 {
		t.Errorf("the cases do not have both answers: %v", answers)
	}
}

func TestDigitsAtTheirLimits(t *testing.T) {
	t.Parallel()
	for _, b := range []byte{0, 1, 127, 128, 129, 255} {
		s, err := edwards25519.NewScalar().SetCanonicalBytes(append(bytes.Repeat([]byte{b}, 31), 0x0f))
		if err != nil {
			t.Fatal(err)
		}
		sum := edwards25519.NewIdentityPoint()
		generator().addTo(sum, s)
		if sum.Equal(new(edwards25519.Point).ScalarBaseMult(s)) != 1 {
			t.Errorf("wrong multiple for bytes of %d", b)
		}
	}
}

func makeBusy(c *Checker, key ed25519.PublicKey) {
	for range busyAfter {
		c.tableFor(key)
	}
}

func TestBusyKeysGetBoundedTables(t *testing.T) {
	t.Parallel()
	r := rand.NewChaCha8([32]byte{2})
	var c Checker
	for range maxTables + 2 {
		public, _ := newKey(r)
		if c.tableFor(public) != nil {
			t.Fatal("a key has a table at its first check")
		}
		makeBusy(&c, public)
		if has := c.tableFor(public) != nil; has != Enabled() {
			t.Fatalf("a busy key has a table: %t, want %t", has, Enabled())
		}
	}
	if len(c.tables) > maxTables {
		t.Errorf("there are %d tables", len(c.tables))
	}
	for range 2 * maxCounts {
		c.tableFor(randomBytes(r, 32))
	}
	if len(c.counts) > maxCounts {
		t.Errorf("%d keys are counted", len(c.counts))
	}
}

func TestKeysStayApartUnderLoad(t *testing.T) {
	t.Parallel()
	r := rand.NewChaCha8([32]byte{3})
	first, private := newKey(r)
	second, _ := newKey(r)
	offCurve := slices.Concat([]byte{2}, make([]byte, 31))
	signature := ed25519.Sign(private, nil)
	var c Checker
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range busyAfter / 3 {
				if !c.Verify(first, nil, signature) {
					t.Error("the signature failed under its own key")
				}
				for _, other := range [][]byte{second, offCurve, first[:31]} {
					if c.Verify(other, nil, signature) {
						t.Errorf("the signature passed under the key %x", other)
					}
				}
			}
		})
	}
	wg.Wait()
}

func TestOffInFIPSMode(t *testing.T) {
	t.Parallel()
	if !fips140.Enabled() {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestOffInFIPSMode$")
		cmd.Env = append(os.Environ(), "GODEBUG=fips140=on")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	public, _ := newKey(rand.NewChaCha8([32]byte{4}))
	var c Checker
	makeBusy(&c, public)
	if c.tableFor(public) != nil {
		t.Error("a key has a table in FIPS mode")
	}
}

func FuzzVerify(f *testing.F) {
	public, private := newKey(rand.NewChaCha8([32]byte{5}))
	f.Add([]byte(public), []byte("text"), ed25519.Sign(private, []byte("text")))
	f.Fuzz(func(t *testing.T, key, message, signature []byte) {
		if table := newTable(key); table != nil {
			agree(t, table, message, signature)
		} else if len(key) == ed25519.PublicKeySize && ed25519.Verify(key, message, signature) {
			t.Fatalf("the key %x has no table", key)
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	r := rand.NewChaCha8([32]byte{6})
	public, private := newKey(r)
	var messages, signatures [1024][]byte
	for i := range messages {
		messages[i] = randomBytes(r, 32)
		signatures[i] = ed25519.Sign(private, messages[i])
	}
	run := func(name string, verify func(ed25519.PublicKey, []byte, []byte) bool) {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i = (i + 1) % len(messages) {
				if !verify(public, messages[i], signatures[i]) {
					b.Fatal("a good signature failed")
				}
			}
		})
	}
	run("standard", ed25519.Verify)
	run("table", new(Checker).Verify)
	b.Run("making", func(b *testing.B) {
		for b.Loop() {
			newTable(public)
		}
	})
}
