package pgp

import (
	"bytes"
	"crypto"
	"encoding/binary"
	"errors"
	"io"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// What a signature is of.
const (
	ofBinary     = 0x00
	ofText       = 0x01
	ofUserID     = 0x13
	ofRevocation = 0x20
)

// The types of subpackets. A reader that does not know a critical one must refuse the signature.
const (
	subCreated     = 2
	subExpires     = 3
	subKeyExpires  = 9
	subKeyID       = 16
	subPrimary     = 25
	subKeyFlags    = 27
	subReason      = 29
	subFingerprint = 33
	critical       = 0x80
)

// trailerSize is that of the part of a suffix which a packet leaves out.
const trailerSize = 6

// A Signature is a packet that has been read. Nothing in it is checked against a key.
type Signature struct {
	Created time.Time

	of, kind   byte
	hash       crypto.Hash
	hashed     []byte // the packet, up to the end of its hashed subpackets
	digestHead []byte
	numbers    []*big.Int
}

func subpacket(kind byte, data ...byte) []byte {
	return append([]byte{byte(1 + len(data)), kind}, data...)
}

// newSuffix returns all that is hashed after the thing that is signed.
func newSuffix(of byte, algorithm interceptor.Algorithm, by registry.Fingerprint, at time.Time, more ...byte) []byte {
	return withTrailer(counted([]byte{4, of, schemeOf(algorithm).kind, hashNumbers[api.OpenPGPHash(algorithm)]},
		slices.Concat(
			subpacket(subCreated, seconds(at.Unix())...),
			subpacket(subFingerprint, append([]byte{4}, by[:]...)...),
			subpacket(subKeyID, by[12:]...),
			more)))
}

func withTrailer(hashed []byte) []byte {
	return slices.Concat(hashed, []byte{4, 0xff}, seconds(int64(len(hashed))))
}

// signaturePacket puts a raw signature, which has been verified, into OpenPGP's form.
func signaturePacket(algorithm interceptor.Algorithm, suffix, digest, raw []byte) []byte {
	body := slices.Concat(suffix[:len(suffix)-trailerSize], []byte{0, 0}, digest[:2])
	switch schemeOf(algorithm).kind {
	case kindEdDSA:
		body = number(number(body, raw[:32]), raw[32:])
	case kindECDSA:
		var pair cryptobyte.String
		var r, s []byte
		_ = (*cryptobyte.String)(&raw).ReadASN1(&pair, asn1.SEQUENCE) && pair.ReadASN1Integer(&r) &&
			pair.ReadASN1Integer(&s)
		body = number(number(body, r), s)
	default:
		body = number(body, raw)
	}
	return packet(tagSignature, body)
}

// ReadDetached reads a signature's file, armoured or not. If that is not OpenPGP's, both results are nil.
func ReadDetached(file []byte) (*Signature, error) {
	_, block, isArmoured := bytes.Cut(interceptor.DecodeText(file), []byte(beginSignature))
	if isArmoured {
		return readArmoured(block)
	}
	if s, err := readSignature(file); !errors.Is(err, errDamaged) {
		return s, err
	}
	return nil, nil
}

var errDamaged = denied("the OpenPGP signature is damaged, is one of several, or is not of version 4").
	WithHint("gpg --verify can tell more")

// readArmoured reads what follows the first line of a signature's armour.
func readArmoured(block []byte) (*Signature, error) {
	lines := strings.FieldsFunc(string(block), func(r rune) bool { return r == '\r' || r == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, ":") }) // its headers
	armoured, err := armor.Decode(strings.NewReader(beginSignature + "\n\n" +
		strings.Join(strings.Fields(strings.Join(lines, "\n")), "\n")))
	if err != nil || bytes.Count(block, []byte(endSignature)) != 1 {
		return nil, errDamaged
	}
	data, err := io.ReadAll(armoured.Body)
	if err != nil {
		return nil, errDamaged
	}
	return readSignature(data)
}

func readSignature(data []byte) (*Signature, error) {
	whole := readPacket(data, tagSignature)
	body, s := cryptobyte.String(whole), &Signature{}
	var head []byte
	var subpackets, unhashed cryptobyte.String
	if !body.ReadBytes(&head, 4) || head[0] != 4 || !body.ReadUint16LengthPrefixed(&subpackets) {
		return nil, errDamaged
	}
	s.of, s.kind, s.hashed = head[1], head[2], whole[:len(whole)-len(body)]
	ok := body.ReadUint16LengthPrefixed(&unhashed) && body.ReadBytes(&s.digestHead, 2)
	for ok && !body.Empty() {
		var n *big.Int
		n, ok = readNumber(&body)
		s.numbers = append(s.numbers, n)
	}
	if !ok || len(s.Readings()) == 0 {
		return nil, errDamaged
	}
	for h, number := range hashNumbers {
		if number == head[3] {
			s.hash = h
		}
	}
	if s.hash == 0 {
		return nil, denied("the OpenPGP signature has another hash than SHA-256, SHA-384 or SHA-512")
	}
	return s, s.readSubpackets(subpackets)
}

func (s *Signature) readSubpackets(data cryptobyte.String) error {
	for !data.Empty() {
		var sub []byte
		if !readSized(&data, &sub) || len(sub) == 0 {
			return errDamaged
		}
		switch kind := sub[0] &^ critical; {
		case kind == subCreated && len(sub) == 5:
			s.Created = time.Unix(int64(binary.BigEndian.Uint32(sub[1:])), 0).UTC()
		case kind == subExpires, sub[0] != kind && kind != subKeyID && kind != subFingerprint:
			return denied("the OpenPGP signature has a condition that is not checked here (subpacket %d)", kind).
				WithHint("check it with gpg --verify")
		}
	}
	if s.Created.IsZero() {
		return errDamaged
	}
	return nil
}

// Readings returns the raw signatures that s can mean. An RSA signature has lost its leading
// zeros, of which there are more than three once in four billion.
func (s *Signature) Readings() (all [][]byte) {
	switch n := s.numbers; {
	case s.kind == kindRSA && len(n) == 1:
		for zeros := range 4 {
			all = append(all, append(make([]byte, zeros), n[0].Bytes()...))
		}
	case s.kind == kindEdDSA && len(n) == 2 && max(n[0].BitLen(), n[1].BitLen()) <= 256:
		all = append(all, append(n[0].FillBytes(make([]byte, 32)), n[1].FillBytes(make([]byte, 32))...))
	case s.kind == kindECDSA && len(n) == 2:
		var der cryptobyte.Builder
		der.AddASN1(asn1.SEQUENCE, func(pair *cryptobyte.Builder) {
			pair.AddASN1BigInt(n[0])
			pair.AddASN1BigInt(n[1])
		})
		all = append(all, der.BytesOrPanic())
	}
	return all
}

// Algorithm returns the one that a key must have to have made s.
func (s *Signature) Algorithm() interceptor.Algorithm {
	for _, known := range schemes {
		if known.kind == s.kind && known.algorithm.Hash() == s.hash {
			return known.algorithm
		}
	}
	return interceptor.Ed25519 // which goes with any hash
}

// Payload returns what the key has signed, if s is of this document.
func (s *Signature) Payload(d *Document) (interceptor.Payload, error) {
	if s.of != signatureType(d.isText) {
		return interceptor.Payload{}, denied("the OpenPGP signature is not of a file as it is (its type is %d)", s.of).
			WithHint("a cleartext signature must stay in UTF-8; check any other with gpg --verify")
	}
	d.sum.Write(withTrailer(s.hashed))
	digest := d.sum.Sum(nil)
	if d.hash != s.hash || !bytes.HasPrefix(digest, s.digestHead) {
		return interceptor.Payload{}, denied("the OpenPGP signature does not match the signed bytes")
	}
	return api.OpenPGPPayload(s.Algorithm(), digest), nil
}

// Hash reads the file that s is detached from.
func (s *Signature) Hash(r io.Reader) (*Document, error) {
	return hashDocument(r, s.hash, false, io.Discard)
}
