package edtable

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha512"
	"sync"

	"filippo.io/edwards25519"
)

// multiples has (j+1) × 256^i × P at [i][j], for a point P. With them, a multiple
// of P takes one addition for each byte of the scalar, and no doubling. They
// fill 640 KiB.
type multiples [32][128]edwards25519.Point

func multiplesOf(p *edwards25519.Point) *multiples {
	m := new(multiples)
	unit := new(edwards25519.Point).Set(p)
	for i := range m {
		row := &m[i]
		row[0].Set(unit)
		for j := 1; j < len(row); j++ {
			row[j].Add(&row[j-1], unit)
		}
		unit.Add(&row[127], &row[127])
	}
	return m
}

// addTo adds s × P to sum. Its time depends on s, which must be public.
func (m *multiples) addTo(sum *edwards25519.Point, s *edwards25519.Scalar) {
	// A digit above 128 is written as a negative one, and carries one into the
	// next. A scalar is below 2^253, so its last digit never does.
	carry := 0
	for i, b := range s.Bytes() {
		digit := int(b) + carry
		carry = 0
		if digit > 128 {
			digit, carry = digit-256, 1
		}
		if digit > 0 {
			sum.Add(sum, &m[i][digit-1])
		} else if digit < 0 {
			sum.Subtract(sum, &m[i][-digit-1])
		}
	}
}

var generator = sync.OnceValue(func() *multiples { return multiplesOf(edwards25519.NewGeneratorPoint()) })

// A table checks the signatures of one key.
type table struct {
	key     ed25519.PublicKey
	negated *multiples
}

// newTable returns nil for a key that is no point on the curve.
func newTable(key ed25519.PublicKey) *table {
	point, err := new(edwards25519.Point).SetBytes(key)
	if err != nil {
		return nil
	}
	return &table{key: bytes.Clone(key), negated: multiplesOf(point.Negate(point))}
}

// verify is RFC 8032's check without the cofactor, as in [ed25519.Verify]: S must
// be canonical, and S×B − k×A must encode to R.
func (t *table) verify(message, signature []byte) bool {
	if len(signature) != ed25519.SignatureSize {
		return false
	}
	r := signature[:32]
	s, err := edwards25519.NewScalar().SetCanonicalBytes(signature[32:])
	if err != nil {
		return false
	}
	h := sha512.New()
	h.Write(r)
	h.Write(t.key)
	h.Write(message)
	k, err := edwards25519.NewScalar().SetUniformBytes(h.Sum(make([]byte, 0, sha512.Size)))
	if err != nil {
		return false
	}
	sum := edwards25519.NewIdentityPoint()
	generator().addTo(sum, s)
	t.negated.addTo(sum, k)
	return bytes.Equal(sum.Bytes(), r)
}
