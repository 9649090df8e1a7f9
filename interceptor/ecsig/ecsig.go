// Package ecsig converts an ECDSA signature between DER, which is sealhost's form,
// and r and s side by side, as JOSE, Azure and PKCS#11 write them.
package ecsig

import (
	"bytes"
	"crypto/elliptic"
	"encoding/asn1"
	"errors"
	"math/big"
)

// Numbers are the two of a signature.
type Numbers struct{ R, S *big.Int }

// ToDER returns the DER of two numbers of one width, side by side.
func ToDER(pair []byte) []byte {
	r, s := new(big.Int).SetBytes(pair[:len(pair)/2]), new(big.Int).SetBytes(pair[len(pair)/2:])
	der, _ := asn1.Marshal(Numbers{r, s}) // numbers always encode
	return der
}

// Parse reads only what [ToDER] writes: no negative number, and no bytes left over.
func Parse(der []byte) (n Numbers, err error) {
	if _, err := asn1.Unmarshal(der, &n); err == nil && n.R.Sign() >= 0 && n.S.Sign() >= 0 {
		if again, _ := asn1.Marshal(n); bytes.Equal(again, der) {
			return n, nil
		}
	}
	return Numbers{}, errors.New("the ECDSA signature is not DER")
}

// FromDER undoes [ToDER], for a signature on the curve.
func FromDER(curve elliptic.Curve, der []byte) ([]byte, error) {
	n, err := Parse(der)
	if err != nil {
		return nil, err
	}
	return Join(curve, n.R, n.S)
}

// Join writes two numbers side by side, each at the curve's width.
func Join(curve elliptic.Curve, first, second *big.Int) ([]byte, error) {
	width := Size(curve) / 2
	if max(first.BitLen(), second.BitLen()) > 8*width {
		return nil, errors.New("a number is too large for its curve")
	}
	return append(first.FillBytes(make([]byte, width)), second.FillBytes(make([]byte, width))...), nil
}

// Size returns the length of two numbers on the curve, side by side.
func Size(curve elliptic.Curve) int { return 2 * ((curve.Params().BitSize + 7) / 8) }
