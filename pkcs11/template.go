package pkcs11

import (
	"cmp"
	"encoding/asn1"
	"slices"

	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

type template = []*cryptoki.Attribute

var parameterSets = map[interceptor.Algorithm]uint{
	interceptor.MLDSA65: cryptoki.CKP_ML_DSA_65, interceptor.MLDSA87: cryptoki.CKP_ML_DSA_87,
}

var curveOIDs = map[interceptor.Algorithm]asn1.ObjectIdentifier{
	interceptor.Ed25519: {1, 3, 101, 112}, interceptor.ECDSAP256: {1, 2, 840, 10045, 3, 1, 7},
	interceptor.ECDSAP384: {1, 3, 132, 0, 34}, interceptor.ECDSAP521: {1, 3, 132, 0, 35},
}

// kindOf returns the mechanism that makes a key, and the attributes of its public half that say which.
func kindOf(req *interceptor.GenerateRequest) (mechanism uint, public template) {
	if set := parameterSets[req.Algorithm]; set != 0 {
		return cryptoki.CKM_ML_DSA_KEY_PAIR_GEN, template{cryptoki.NewAttribute(cryptoki.CKA_PARAMETER_SET, set)}
	}
	if req.Algorithm.IsRSA() {
		return cryptoki.CKM_RSA_PKCS_KEY_PAIR_GEN, template{
			cryptoki.NewAttribute(cryptoki.CKA_MODULUS_BITS, cmp.Or(req.RSABits, interceptor.DefaultRSABits)),
			cryptoki.NewAttribute(cryptoki.CKA_PUBLIC_EXPONENT, []byte{1, 0, 1}),
		}
	}
	curve, _ := asn1.Marshal(curveOIDs[req.Algorithm]) // they are valid
	if public = (template{cryptoki.NewAttribute(cryptoki.CKA_EC_PARAMS, curve)}); req.Algorithm == interceptor.Ed25519 {
		return cryptoki.CKM_EC_EDWARDS_KEY_PAIR_GEN, public
	}
	return cryptoki.CKM_EC_KEY_PAIR_GEN, public
}

func flags(value bool, kinds ...uint) (all template) {
	for _, kind := range kinds {
		all = append(all, cryptoki.NewAttribute(kind, value))
	}
	return all
}

// wishes returns the optional attributes of both halves, in the order in which to try them.
// They keep the private half from any other use than signing, so each step gives up as little as
// it can. What the public half may do is left to the token: anybody can have a copy of it.
func wishes(mayDecrypt bool) (steps [][2]template) {
	private := flags(false, cryptoki.CKA_DECRYPT, cryptoki.CKA_UNWRAP, cryptoki.CKA_DERIVE)
	if mayDecrypt {
		private = private[1:]
	}
	privates := []template{private}
	for i := range private {
		privates = append(privates, slices.Delete(slices.Clone(private), i, i+1))
	}
	for _, private := range append(privates, nil) {
		// Some tokens take a public key only with CKA_PRIVATE false, and some only with true.
		for _, public := range []template{flags(false, cryptoki.CKA_PRIVATE), flags(true, cryptoki.CKA_PRIVATE), nil} {
			steps = append(steps, [2]template{public, private})
		}
	}
	return steps
}

// generatePair returns the handles of the public and the private half. It needs c.searching.
func (c *conn) generatePair(label, id string, req *attempt) (pair [2]cryptoki.ObjectHandle, first error) {
	mechanism, public := kindOf(req.GenerateRequest)
	if _, err := c.lib.GetMechanismInfo(c.slot, mechanism); code(err) == cryptoki.CKR_MECHANISM_INVALID {
		return pair, gave("C_GetMechanismInfo", err)
	}
	both := append(selector(label, id), flags(true, cryptoki.CKA_TOKEN)...)
	private := append(flags(true, cryptoki.CKA_PRIVATE, cryptoki.CKA_SIGN, cryptoki.CKA_SENSITIVE),
		flags(false, cryptoki.CKA_EXTRACTABLE)...)
	for _, wish := range wishes(req.mayDecrypt) {
		var err error
		pair[0], pair[1], err = c.lib.GenerateKeyPair(c.session, cryptoki.NewMechanism(mechanism, nil),
			slices.Concat(both, public, wish[0]), slices.Concat(both, private, wish[1]))
		switch err = gave("C_GenerateKeyPair", err); code(err) {
		case cryptoki.CKR_ATTRIBUTE_VALUE_INVALID, cryptoki.CKR_ATTRIBUTE_TYPE_INVALID,
			cryptoki.CKR_ATTRIBUTE_READ_ONLY, cryptoki.CKR_TEMPLATE_INCONSISTENT:
			first = cmp.Or(first, err) // a refused template has made nothing
		default:
			return pair, err
		}
	}
	return pair, first
}
