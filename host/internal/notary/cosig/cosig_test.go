package cosig_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const text = "sealhost/a\n7\nCsUYapGGPo4dkMgIAUqom/Xajj7h2fB2MPA3j2jxq2I=\n"

type party struct{ private, public string }

func newParty(name string) party {
	private, public, err := note.GenerateKey(rand.Reader, name)
	return party{private, testkit.Must(public, err)}
}

// signed returns a note of a notary, which the witnesses have cosigned.
func signed(witnesses ...party) []byte {
	signers := []note.Signer{testkit.Must(note.NewSigner(newParty("notary").private))}
	for _, w := range witnesses {
		signers = append(signers, testkit.Must(formats.NewSignerForCosignatureV1(w.private)))
	}
	return testkit.Must(note.Sign(&note.Note{Text: text}, signers...))
}

func TestQuorum(t *testing.T) {
	t.Parallel()
	a, b := newParty("a.example/w"), newParty("b.example/w")
	var pq party
	var err error
	pq.private, pq.public, err = formats.GenerateMLDSAKey("pq.example")
	testkit.OK(t, err)
	typed := testkit.Must(formats.VKeyToCosignatureV1(a.public))
	raw := testkit.Must(base64.StdEncoding.DecodeString(strings.SplitN(a.public, "+", 3)[2]))
	renamed := testkit.Must(note.NewEd25519VerifierKey("c.example/w", raw[1:]))
	plain := testkit.Must(note.Sign(&note.Note{Text: text}, testkit.Must(note.NewSigner(a.private))))
	for name, c := range map[string]struct {
		keys   []string
		quorum int
		note   []byte
		kind   interceptor.Kind
	}{
		"no demand":                      {nil, 0, signed(), ""},
		"a key of the plain type":        {[]string{a.public}, 0, signed(a), ""},
		"a key of cosignature/v1":        {[]string{typed}, 0, signed(a), ""},
		"ML-DSA":                         {[]string{pq.public}, 0, signed(pq), ""},
		"all by default":                 {[]string{a.public, b.public}, 0, signed(a), interceptor.Denied},
		"one of two":                     {[]string{a.public, b.public}, 1, signed(b), ""},
		"a namesake":                     {[]string{a.public}, 0, signed(newParty("a.example/w")), interceptor.Denied},
		"a signature, not a cosignature": {[]string{a.public}, 0, plain, interceptor.Denied},
		"another size":                   {[]string{a.public}, 0, bytes.Replace(signed(a), []byte("\n7\n"), []byte("\n8\n"), 1), interceptor.Denied},
		"one key in two types":           {[]string{a.public, typed, b.public}, 2, signed(a), interceptor.Denied},
		"one key under two names":        {[]string{renamed, a.public}, 0, signed(a), ""},
		"a quorum of one key twice":      {[]string{a.public, renamed}, 2, signed(a), interceptor.Invalid},
		"a quorum of nobody":             {nil, 1, signed(a), interceptor.Invalid},
		"a mistyped name":                {[]string{"x" + a.public}, 0, signed(a), interceptor.Invalid},
	} {
		policy, err := cosig.NewPolicy(c.keys, c.quorum)
		if err == nil {
			err = policy.Check(c.note)
		}
		hosttest.Equal(t, name, interceptor.KindOf(err), c.kind)
	}
}

func TestAPrivateKeyIsNotEchoed(t *testing.T) {
	t.Parallel()
	_, err := cosig.ParseKey(newParty("w").private)
	hosttest.WantError(t, err, interceptor.Invalid, "private key")
	hosttest.Equal(t, "the error has the key", strings.Contains(err.Error(), "+"), false)
}

func TestPutReplacesAForgedLine(t *testing.T) {
	t.Parallel()
	w := newParty("w.example")
	key, good := testkit.Must(cosig.ParseKey(w.public)), signed(w)
	line := key.Line(good)
	forged := bytes.Clone(line)
	copy(forged[len(forged)-20:], "AAAAAAAAAAAA")
	spoilt := append(cosig.Strip(good), forged...)
	hosttest.Equal(t, "the forged line counts", key.Signed(spoilt), false)
	hosttest.Equal(t, "the note", string(key.Put(spoilt, line)), string(good))
}

func TestANoteHasRoomForSixteenLargeSignatures(t *testing.T) {
	t.Parallel()
	w := newParty("notary") // even this name does not make it an identity
	large := signed(w)
	for i := range 16 {
		large = fmt.Appendf(large, "— w%d.example %s\n", i, base64.StdEncoding.EncodeToString(make([]byte, 5<<10)))
	}
	c := testkit.Must(audit.ParseCheckpoint(large))
	hosttest.Equal(t, "the signers", strings.Join(c.Signers, " "), "notary")
	hosttest.Equal(t, "it is cosigned", testkit.Must(cosig.ParseKey(w.public)).Signed(c.Note), true)
}

func FuzzKeysAndNotes(f *testing.F) {
	w := newParty("w.example")
	f.Add(w.public, signed(w))
	f.Fuzz(func(t *testing.T, text string, signed []byte) {
		key, err := cosig.ParseKey(text)
		if err == nil && key.Signed(cosig.Strip(signed)) {
			t.Error("a stripped note has a cosignature")
		}
	})
}
