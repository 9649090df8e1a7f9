package pkcs11

import (
	"cmp"
	"context"
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/eclipse-keypont/crypto11/v2"
	"github.com/eclipse-keypont/pkcs11-go/cryptoki"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	// keyLifetime is how long a change by another client can go unnoticed.
	keyLifetime = time.Second
	// justFound spares a signature from repeating the look-up that routed it.
	justFound  = 5 * time.Millisecond
	minRSABits = 2048
)

// A key is a private key as it was found. It is never changed.
type key struct {
	uri       URI
	handle    cryptoki.ObjectHandle
	label, id string
	algorithm interceptor.Algorithm // PSS stands for both kinds of RSA
	private   crypto11.PrivateKey
	proof     interceptor.Proof

	found time.Time
	// pin is the ID of the public key that the caller then expected.
	pin string
}

// Has reports whether u's token holds the key. A key that is there but cannot
// sign, or is one of several that match, is an error.
func (m *Module) Has(ctx context.Context, u URI) (bool, error) {
	err := m.do(ctx, u, func(c *conn) error {
		_, err := c.key(ctx, u, "")
		return err
	})
	if errors.Is(err, ErrNoKey) {
		return false, nil
	}
	return err == nil, err
}

// key returns u's key, from the cache if it was found lately and under the
// same pin. A new pin says that the key was replaced; an empty one says nothing.
func (c *conn) key(ctx context.Context, u URI, pin string) (*key, error) {
	if k := c.cached(u); k.serves(pin) {
		return k, nil
	}
	if err := acquire(ctx, c.searching, 1); err != nil {
		return nil, err
	}
	defer c.searching.Release(1)
	old := c.cached(u)
	if old.serves(pin) {
		return old, nil
	}
	if old != nil {
		pin = cmp.Or(pin, old.pin)
	}
	return c.lookUp(ctx, u, pin)
}

func (k *key) serves(pin string) bool {
	if k == nil {
		return false
	}
	age := time.Since(k.found)
	return age < keyLifetime && (pin == "" || pin == k.pin || (k.pin == "" && age < justFound))
}

func (c *conn) cached(u URI) *key {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keys[u]
}

func (c *conn) forget(u URI) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.keys, u)
}

// lookUp asks the token for u's key, and caches it. It needs c.searching.
func (c *conn) lookUp(ctx context.Context, u URI, pin string) (*key, error) {
	k, err := c.find(ctx, u)
	if err != nil {
		c.forget(u)
		return nil, err
	}
	k.found, k.pin = time.Now(), pin
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keys[u] = k
	return k, nil
}

func (c *conn) find(ctx context.Context, u URI) (*key, error) {
	handles, err := c.privateKeys(u)
	switch {
	case err != nil:
		return nil, err
	case len(handles) == 0:
		return nil, interceptor.Errorf(interceptor.NotFound, "%w %s", ErrNoKey, u.describe()).
			WithHint("make one with sealhost key generate, or list the token's keys with pkcs11-tool --login --list-objects")
	case len(handles) > 1:
		return nil, c.ambiguous(u, handles)
	}
	k, err := c.inspect(u, handles[0])
	if err != nil {
		return nil, err
	}
	if err := acquire(ctx, c.pool, 1); err != nil {
		return nil, err
	}
	defer c.pool.Release(1)
	// Found without its public half, a key costs no trial signature, and
	// crypto11 has nothing to verify each ECDSA or Ed25519 signature with.
	template := crypto11.NewAttributeSet()
	template.AddIfNotPresent(selector(k.label, k.id))
	if k.private, err = c.signer.FindPrivateKeyWithAttributes(template); err != nil {
		return nil, explain(err, "opening the key %s", u.describe())
	}
	return k, nil
}

func (c *conn) privateKeys(u URI) ([]cryptoki.ObjectHandle, error) {
	handles, err := c.search(cryptoki.CKO_PRIVATE_KEY, u.Label, u.ID)
	if err == nil && len(handles) == 0 {
		err = c.checkLogin()
	}
	return handles, err
}

func (c *conn) ambiguous(u URI, handles []cryptoki.ObjectHandle) error {
	var names []string
	for _, handle := range handles {
		a, err := c.read(handle, cryptoki.CKA_ID, cryptoki.CKA_LABEL)
		if err != nil {
			return err
		}
		name := "ID " + cmp.Or(hex.EncodeToString(a[cryptoki.CKA_ID]), "none")
		if u.Label == "" {
			name += fmt.Sprintf(" labelled %q", a[cryptoki.CKA_LABEL])
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return interceptor.Errorf(interceptor.Invalid, "there are %d keys %s: %s", len(handles), u.describe(), list(names)).
		WithHint(`choose one in the setting keys, with a URI like "pkcs11:object=LABEL;id=%%01%%ab"`)
}

// inspect describes a private key, or refuses one that cannot sign for us.
func (c *conn) inspect(u URI, handle cryptoki.ObjectHandle) (*key, error) {
	a, err := c.read(handle, cryptoki.CKA_LABEL, cryptoki.CKA_ID, cryptoki.CKA_KEY_TYPE, cryptoki.CKA_SIGN,
		cryptoki.CKA_PRIVATE, cryptoki.CKA_ALWAYS_AUTHENTICATE, cryptoki.CKA_NEVER_EXTRACTABLE, cryptoki.CKA_LOCAL)
	if err != nil {
		return nil, err
	}
	switch {
	case a.isFalse(cryptoki.CKA_SIGN):
		return nil, unusable(u, "may not sign (CKA_SIGN is false)")
	case a.isTrue(cryptoki.CKA_ALWAYS_AUTHENTICATE):
		return nil, unusable(u, "needs the PIN for every signature (CKA_ALWAYS_AUTHENTICATE)")
	case a.isFalse(cryptoki.CKA_PRIVATE):
		return nil, unusable(u, "can be used, and could have been put there, without the PIN (CKA_PRIVATE is false)")
	}
	algorithm, err := c.algorithm(u, handle, cryptoki.BytesToULong(a[cryptoki.CKA_KEY_TYPE]))
	if err != nil {
		return nil, err
	}
	k := &key{uri: u, handle: handle, label: string(a[cryptoki.CKA_LABEL]), id: string(a[cryptoki.CKA_ID]), algorithm: algorithm}
	k.proof = interceptor.Proof{
		"token_serial":      c.info.SerialNumber,
		"object_id":         hex.EncodeToString(a[cryptoki.CKA_ID]),
		"never_extractable": a.flag(cryptoki.CKA_NEVER_EXTRACTABLE),
		"made_on_token":     a.flag(cryptoki.CKA_LOCAL),
	}
	return k, nil
}

func (a attributes) flag(kind uint) string {
	if len(a[kind]) == 0 {
		return "unknown"
	}
	return fmt.Sprint(a.isTrue(kind))
}

func (c *conn) algorithm(u URI, handle cryptoki.ObjectHandle, keyType uint) (interceptor.Algorithm, error) {
	switch keyType {
	case cryptoki.CKK_RSA:
		a, err := c.read(handle, cryptoki.CKA_MODULUS)
		if bits := new(big.Int).SetBytes(a[cryptoki.CKA_MODULUS]).BitLen(); bits > 0 && bits < minRSABits {
			return "", unusable(u, fmt.Sprintf("is an RSA key of %d bits, and %d are needed", bits, minRSABits))
		}
		return interceptor.RSAPSS, err
	case cryptoki.CKK_EC, cryptoki.CKK_EC_EDWARDS:
		a, err := c.read(handle, cryptoki.CKA_EC_PARAMS)
		if err != nil {
			return "", err
		}
		curve := curveName(a[cryptoki.CKA_EC_PARAMS])
		if algorithm, ok := curves[curve]; ok {
			return algorithm, nil
		}
		return "", unusable(u, fmt.Sprintf("is on the curve %q, not Ed25519, P-256, P-384 or P-521", curve))
	case cryptoki.CKK_ML_DSA:
		return "", errMLDSA()
	default:
		return "", unusable(u, fmt.Sprintf("has the key type %#x, not Ed25519, ECDSA or RSA", keyType))
	}
}

var curves = map[string]interceptor.Algorithm{
	"1.3.101.112":         interceptor.Ed25519,
	"edwards25519":        interceptor.Ed25519,
	"1.2.840.10045.3.1.7": interceptor.ECDSAP256,
	"1.3.132.0.34":        interceptor.ECDSAP384,
	"1.3.132.0.35":        interceptor.ECDSAP521,
}

// curveName returns the OID or the name in a CKA_EC_PARAMS.
func curveName(params []byte) string {
	var oid asn1.ObjectIdentifier
	if _, err := asn1.Unmarshal(params, &oid); err == nil {
		return oid.String()
	}
	var name string
	if _, err := asn1.Unmarshal(params, &name); err == nil {
		return name
	}
	return "unnamed"
}

func unusable(u URI, why string) error {
	return interceptor.Errorf(interceptor.Unsupported, "the key %s %s", u.describe(), why).
		WithHint("use another key; sealhost key generate makes a suitable one under a new identity")
}

func errMLDSA() error {
	return interceptor.Errorf(interceptor.Unsupported, "ML-DSA keys on PKCS#11 tokens are not supported").
		WithHint(`keep the ML-DSA key in another back end, such as pem or awskms, by listing that one first for "*@pqc"`)
}
