// Package pgp writes version 4 OpenPGP keys and signatures (RFC 9580), and reads signatures.
package pgp

import (
	"bytes"
	"encoding/binary"
	"math/big"

	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"golang.org/x/crypto/cryptobyte"

	"github.com/sealhost/sealhost/interceptor"
)

// The tags of packets.
const (
	tagSignature = 2
	tagPublicKey = 6
	tagUserID    = 13
)

// The names in armour.
const (
	keyBlock       = "PGP PUBLIC KEY BLOCK"
	signatureBlock = "PGP SIGNATURE"
)

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

func denied(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Denied, format, args...)
}

// packet has the older of the two forms of header, as gpg's keys and signatures do.
func packet(tag byte, body []byte) []byte {
	return counted([]byte{0x81 | tag<<2}, body)
}

// counted appends the length of data in two bytes, and data.
func counted(to, data []byte) []byte {
	return append(binary.BigEndian.AppendUint16(to, uint16(len(data))), data...)
}

// number appends a big-endian integer as an MPI.
func number(to, value []byte) []byte {
	n := new(big.Int).SetBytes(value)
	return append(binary.BigEndian.AppendUint16(to, uint16(n.BitLen())), n.Bytes()...)
}

func seconds(n int64) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }

func armour(name string, packets []byte) []byte {
	var text bytes.Buffer
	w, _ := armor.Encode(&text, name, nil) // a buffer takes all
	_, _ = w.Write(packets)
	_ = w.Close()
	return append(text.Bytes(), '\n')
}

// readPacket returns the body of the one packet in data, or nil.
func readPacket(data cryptobyte.String, tag byte) (body []byte) {
	var first uint8
	var ok bool
	switch data.ReadUint8(&first); first {
	case 0x80 | tag<<2:
		ok = data.ReadUint8LengthPrefixed((*cryptobyte.String)(&body))
	case 0x81 | tag<<2:
		ok = data.ReadUint16LengthPrefixed((*cryptobyte.String)(&body))
	case 0xc0 | tag:
		ok = readSized(&data, &body)
	}
	if !ok || !data.Empty() {
		return nil
	}
	return body
}

// readSized reads what follows a length of the newer form.
func readSized(data *cryptobyte.String, body *[]byte) bool {
	var first, second uint8
	var long uint32
	switch {
	case !data.ReadUint8(&first):
		return false
	case first < 192:
		return data.ReadBytes(body, int(first))
	case first < 255:
		return data.ReadUint8(&second) && data.ReadBytes(body, int(first-192)<<8+int(second)+192)
	}
	return data.ReadUint32(&long) && data.ReadBytes(body, int(long))
}

func readNumber(data *cryptobyte.String) (n *big.Int, ok bool) {
	var bits uint16
	var value []byte
	ok = data.ReadUint16(&bits) && data.ReadBytes(&value, (int(bits)+7)/8)
	n = new(big.Int).SetBytes(value)
	return n, ok && n.BitLen() == int(bits)
}
