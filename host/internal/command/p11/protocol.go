// Package p11 is the helper of libsealhost.so: it answers the PKCS#11 module's questions,
// and signs for it.
//
// The module starts the helper with a socket as descriptor 3, and sends over that one
// more socket for each call that it makes at the same time. The helper ends when
// descriptor 3 does. Numbers are in the machine's byte order.
//
// A request is seven numbers of 64 bits: the operation, an object's handle, the type of a
// mechanism or an attribute, and the lengths of the four strings that follow. Those are the
// identity, the mechanism's parameter, the state of a hash, and the data.
//
// An answer is a CK_RV, a number and a length, of 64 bits each, and that many bytes.
// Inside a string, a number is a CK_ULONG.
package p11

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/sealhost/sealhost/interceptor"
)

// Protocol is the version of the messages.
const Protocol = "1"

// The operations, each with what its answer has.
const (
	listTokens        = iota + 1 // their number, and each identity with a zero after it
	nameToken                    // a serial number of 16 bytes, and the label
	listMechanisms               // their types
	describeMechanism            // a CK_MECHANISM_INFO
	find                         // the handles that match the data: types, lengths and values
	read                         // an attribute's value
	begin                        // the signature's size, and a state if the mechanism hashes
	absorb                       // the same, after the data
	sign                         // the signature
)

type request struct {
	operation, object, kind uint64
	identity                string
	parameter, state, data  []byte
}

type answer struct {
	number int
	bytes  []byte
}

func readRequest(r io.Reader) (*request, error) {
	var head [7]uint64
	if err := binary.Read(r, binary.NativeEndian, head[:]); err != nil {
		return nil, err
	}
	var parts [4][]byte
	for i, limit := range []uint64{128, 64, 1024, interceptor.MaxMessage} {
		length := head[3+i]
		if length > limit {
			return nil, errors.New("a part of the request is past its limit")
		}
		parts[i] = make([]byte, length)
		if _, err := io.ReadFull(r, parts[i]); err != nil {
			return nil, err
		}
	}
	return &request{head[0], head[1], head[2], string(parts[0]), parts[1], parts[2], parts[3]}, nil
}

func writeAnswer(w io.Writer, rv code, a answer) error {
	head, _ := binary.Append(nil, binary.NativeEndian, []uint64{uint64(rv), uint64(a.number), uint64(len(a.bytes))})
	_, err := w.Write(append(head, a.bytes...))
	return err
}

// ulongSize is that of a CK_ULONG, which on Linux is as wide as Go's int.
const ulongSize = strconv.IntSize / 8

func ulongs(numbers ...uint64) (data []byte) {
	for _, n := range numbers {
		if ulongSize == 4 {
			data = binary.NativeEndian.AppendUint32(data, uint32(n))
		} else {
			data = binary.NativeEndian.AppendUint64(data, n)
		}
	}
	return data
}

// ulongAt returns the CK_ULONG at an index, which the data must have.
func ulongAt(data []byte, index int) uint64 {
	if ulongSize == 4 {
		return uint64(binary.NativeEndian.Uint32(data[index*ulongSize:]))
	}
	return binary.NativeEndian.Uint64(data[index*ulongSize:])
}

// A code is a CK_RV. Alone it is an answer that programs expect, and is not printed.
type code uint64

const (
	ckrOK                    code = 0
	ckrFunctionFailed        code = 0x6
	ckrArgumentsBad          code = 0x7
	ckrAttributeSensitive    code = 0x11
	ckrAttributeTypeInvalid  code = 0x12
	ckrDataInvalid           code = 0x20
	ckrKeyHandleInvalid      code = 0x60
	ckrMechanismInvalid      code = 0x70
	ckrMechanismParamInvalid code = 0x71
	ckrObjectHandleInvalid   code = 0x82
	ckrFunctionRejected      code = 0x200
)

func (c code) Error() string { return fmt.Sprintf("CK_RV %#x", uint64(c)) }

// A failure is an error with its own code.
type failure struct {
	code code
	error
}

func (f failure) Unwrap() error { return f.error }

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}
