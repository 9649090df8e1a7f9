package p11

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor/ecsig"
)

// The standard's numbers for attributes, and for some of their values.
const (
	ckaClass              = 0x0
	ckaToken              = 0x1
	ckaPrivate            = 0x2
	ckaLabel              = 0x3
	ckaValue              = 0x11
	ckaCertificateType    = 0x80
	ckaIssuer             = 0x81
	ckaSerialNumber       = 0x82
	ckaTrusted            = 0x86
	ckaKeyType            = 0x100
	ckaSubject            = 0x101
	ckaID                 = 0x102
	ckaSensitive          = 0x103
	ckaEncrypt            = 0x104
	ckaDecrypt            = 0x105
	ckaWrap               = 0x106
	ckaUnwrap             = 0x107
	ckaSign               = 0x108
	ckaSignRecover        = 0x109
	ckaVerify             = 0x10a
	ckaVerifyRecover      = 0x10b
	ckaDerive             = 0x10c
	ckaModulus            = 0x120
	ckaModulusBits        = 0x121
	ckaPublicExponent     = 0x122
	ckaPrivateExponent    = 0x123 // the first of RSA's secrets
	ckaCoefficient        = 0x128 // the last
	ckaPublicKeyInfo      = 0x129
	ckaExtractable        = 0x162
	ckaLocal              = 0x163
	ckaNeverExtractable   = 0x164
	ckaAlwaysSensitive    = 0x165
	ckaModifiable         = 0x170
	ckaECParams           = 0x180
	ckaECPoint            = 0x181
	ckaAlwaysAuthenticate = 0x202

	ckoCertificate, ckoPublicKey, ckoPrivateKey = 1, 2, 3
	ckkRSA, ckkEC, ckkEdwards                   = 0, 3, 0x40
	ckcX509                                     = 0
)

// A token is an identity with its active key, as it was at some time.
type token struct {
	identity string
	key      *registry.Key
	at       time.Time
	// keyType and bits are of the key, and size is that of its signatures.
	keyType, bits uint64
	size          int
	// objects begins with the private key.
	objects func() []object
}

type object struct {
	handle     uint64
	attributes map[uint64][]byte
}

func (h *Helper) newToken(identity string, key *registry.Key) *token {
	t := &token{identity: identity, key: key, at: time.Now()}
	switch public := key.Public().(type) {
	case *rsa.PublicKey:
		t.keyType, t.bits, t.size = ckkRSA, uint64(public.N.BitLen()), public.Size()
	case *ecdsa.PublicKey:
		t.keyType, t.bits, t.size = ckkEC, uint64(public.Params().BitSize), ecsig.Size(public.Curve)
	default:
		t.keyType, t.bits, t.size = ckkEdwards, 255, ed25519.SignatureSize
	}
	// OpenSSH takes each certificate for a key, and would offer the issuers' to servers.
	withIssuers := !strings.HasPrefix(h.Program, "ssh")
	t.objects = sync.OnceValue(func() []object { return append(t.keyObjects(), t.x509Objects(withIssuers)...) })
	return t
}

// newObject derives the handle from what the object is. So it is the same in every helper,
// and that of a key never comes to mean the key after it.
func newObject(class uint64, label string, id, value []byte) object {
	sum := sha256.Sum256(slices.Concat(ulongs(class), value))
	o := object{uint64(binary.BigEndian.Uint32(sum[:])>>1) | 1, map[uint64][]byte{
		ckaClass: ulongs(class), ckaLabel: []byte(label), ckaID: id,
	}}
	o.set(1, ckaToken)
	o.set(0, ckaPrivate, ckaModifiable)
	return o
}

func (o object) set(truth byte, flags ...uint64) {
	for _, flag := range flags {
		o.attributes[flag] = []byte{truth}
	}
}

func (t *token) id() []byte {
	id := sha256.Sum256(t.key.SPKI)
	return id[:]
}

func (t *token) keyObjects() []object {
	shared := map[uint64][]byte{ckaKeyType: ulongs(t.keyType), ckaPublicKeyInfo: t.key.SPKI, ckaSubject: {}}
	var spki struct {
		Algorithm pkix.AlgorithmIdentifier
		Key       asn1.BitString
	}
	_, _ = asn1.Unmarshal(t.key.SPKI, &spki) // it has been parsed before
	if public, ok := t.key.Public().(*rsa.PublicKey); ok {
		shared[ckaModulus], shared[ckaModulusBits] = public.N.Bytes(), ulongs(t.bits)
		shared[ckaPublicExponent] = big.NewInt(int64(public.E)).Bytes()
	} else {
		shared[ckaECPoint], _ = asn1.Marshal(spki.Key.Bytes)
		if shared[ckaECParams] = spki.Algorithm.Parameters.FullBytes; t.keyType == ckkEdwards {
			shared[ckaECParams], _ = asn1.Marshal(spki.Algorithm.Algorithm)
		}
	}
	private := newObject(ckoPrivateKey, t.identity, t.id(), t.key.SPKI)
	private.set(1, ckaSign, ckaSensitive)
	// Where the key was made, and where it has been, only its back end knows.
	private.set(0, ckaLocal, ckaAlwaysSensitive, ckaNeverExtractable)
	private.set(0, ckaExtractable, ckaAlwaysAuthenticate, ckaDecrypt, ckaUnwrap, ckaSignRecover, ckaDerive)
	public := newObject(ckoPublicKey, t.identity, t.id(), t.key.SPKI)
	public.set(0, ckaLocal, ckaVerify, ckaVerifyRecover, ckaEncrypt, ckaWrap, ckaDerive)
	maps.Copy(private.attributes, shared)
	maps.Copy(public.attributes, shared)
	return []object{private, public}
}

func (t *token) x509Objects(withIssuers bool) (objects []object) {
	for i, der := range t.key.X509 {
		c, err := x509.ParseCertificate(der)
		if err != nil || (i > 0 && !withIssuers) {
			break
		}
		label, id := t.identity, t.id()
		if i > 0 { // Java refuses a token on which two certificates have one ID
			sum := sha256.Sum256(der)
			label, id = fmt.Sprintf("%s issuer %d", label, i), sum[:]
		}
		o := newObject(ckoCertificate, label, id, der)
		o.set(0, ckaTrusted)
		serial, _ := asn1.Marshal(c.SerialNumber)
		maps.Copy(o.attributes, map[uint64][]byte{
			ckaCertificateType: ulongs(ckcX509), ckaValue: der,
			ckaSubject: c.RawSubject, ckaIssuer: c.RawIssuer, ckaSerialNumber: serial,
		})
		objects = append(objects, o)
	}
	return objects
}

// find returns the handles of the objects that have each attribute of a template.
func (t *token) find(template []byte) (handles []byte, err error) {
	found := slices.Clone(t.objects())
	for len(template) > 0 {
		if len(template) < 2*ulongSize || ulongAt(template, 1) > uint64(len(template)-2*ulongSize) {
			return nil, ckrArgumentsBad
		}
		kind, end := ulongAt(template, 0), 2*ulongSize+ulongAt(template, 1)
		found = slices.DeleteFunc(found, func(o object) bool {
			value, has := o.attributes[kind]
			return !has || !bytes.Equal(value, template[2*ulongSize:end])
		})
		template = template[end:]
	}
	for _, o := range found {
		handles = append(handles, ulongs(o.handle)...)
	}
	return handles, nil
}

func (t *token) read(handle, kind uint64) ([]byte, error) {
	at := slices.IndexFunc(t.objects(), func(o object) bool { return o.handle == handle })
	if at < 0 {
		return nil, ckrObjectHandleInvalid
	}
	value, has := t.objects()[at].attributes[kind]
	switch {
	case has:
		return value, nil
	case at == 0 && (kind == ckaValue || (kind >= ckaPrivateExponent && kind <= ckaCoefficient)):
		return nil, ckrAttributeSensitive
	}
	return nil, ckrAttributeTypeInvalid
}
