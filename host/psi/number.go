package psi

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// safeDigits is how many significant digits any double keeps.
const safeDigits = 15

func errLostDigits(number, pointer string) error {
	return fmt.Errorf("the number %.40s at %.80q does not survive as a double; write it as a string", number, pointer)
}

// keepsItsValue reports whether a number is in range and, if it is an integer, is
// still the same one in canonical form. Any other is rounded, as in RFC 8785.
func keepsItsValue(number jsontext.Token) bool {
	f, err := number.Float()
	if err != nil {
		return false
	}
	if -1<<53 < f && f < 1<<53 {
		return true
	}
	whole, fraction, _ := strings.Cut(number.String(), ".")
	if strings.ContainsAny(whole, "eE") || strings.Trim(fraction, "0") != "" {
		return true
	}
	canonical, ok := new(big.Rat).SetString(jsontext.Float(f).String())
	return ok && canonical.Num().String() == whole
}

// isRounded reports whether the canonical form of a number in range is another
// number. That of 0.1 is not, though no double is exactly a tenth.
func isRounded(number jsontext.Token) bool {
	written := number.String()
	if len(written) <= safeDigits && !strings.ContainsAny(written, "eE") {
		return false
	}
	f, _ := number.Float()
	return magnitudeOf(written) != magnitudeOf(strconv.FormatFloat(f, 'e', -1, 64))
}

// A magnitude is 0.digits times ten to the exponent, with no zero at either end
// of the digits. Unlike a big.Rat, it costs nothing for 1e-999999999.
type magnitude struct {
	digits   string
	exponent int64
}

func magnitudeOf(number string) magnitude {
	mantissa, power, _ := strings.Cut(strings.ToLower(strings.TrimPrefix(number, "-")), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	if digits == "" {
		return magnitude{}
	}
	exponent, _ := strconv.ParseInt(power, 10, 32) // 0 if there is none, and a limit if it is huge
	return magnitude{strings.TrimRight(digits, "0"), exponent + int64(len(digits)-len(fraction))}
}

// decimals has the text of a record's rounded numbers, by their JSON pointers.
type decimals struct {
	text map[string]string
	// Past maxRecord bytes nothing is added, and the record cannot be chained.
	size int
}

// add notes the number that dec has just read.
func (d *decimals) add(text string, dec *jsontext.Decoder) {
	if d.size > maxRecord {
		return
	}
	if d.text == nil {
		d.text = map[string]string{}
	}
	pointer := string(dec.StackPointer())
	d.text[pointer] = text
	d.size += len(pointer) + len(text)
}
