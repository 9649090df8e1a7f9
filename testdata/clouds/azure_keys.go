package clouds

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"math/big"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/testdata/testkit"
)

var (
	azureName   = regexp.MustCompile(`^[0-9a-zA-Z-]{1,127}$`)
	azureCurves = map[string]elliptic.Curve{"P-256": elliptic.P256(), "P-384": elliptic.P384(), "P-521": elliptic.P521()}
	azureHashes = map[string]crypto.Hash{"256": crypto.SHA256, "384": crypto.SHA384, "512": crypto.SHA512}
	base64URL   = base64.RawURLEncoding
)

// An AzureKey is the body of a request to create a key.
type AzureKey struct {
	Type       string   `json:"kty"`
	Curve      string   `json:"crv"`
	Size       int      `json:"key_size"`
	Operations []string `json:"key_ops"`
}

type azureVersion struct {
	AzureKey
	id       string
	created  int
	disabled bool
	ec       *ecdsa.PrivateKey
	rsa      *rsa.PrivateKey
}

// AddVersion adds a version to a key, makes the key if need be, and returns the
// version's URL.
func (a *Azure) AddVersion(name string, key AzureKey) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.addVersion(name, key).id
}

// Disable disables the version of a key that was made at the index.
func (a *Azure) Disable(name string, index int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.keys[name][index].disabled = true
}

// Delete deletes a key softly, so that its name stays taken.
func (a *Azure) Delete(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.keys, name)
	a.deleted[name] = true
}

// Versions returns the type, and the curve or the size, of each version of a key.
func (a *Azure) Versions(name string) (versions []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, v := range a.keys[name] {
		if v.ec != nil {
			versions = append(versions, v.Type+" "+v.Curve)
		} else {
			versions = append(versions, v.Type+" "+strconv.Itoa(v.Size))
		}
	}
	return versions
}

func (a *Azure) addVersion(name string, key AzureKey) *azureVersion {
	random := make([]byte, 16)
	_, _ = rand.Read(random)
	folded := strings.ToLower(name)
	v := &azureVersion{AzureKey: key, id: fmt.Sprintf("%s/keys/%s/%x", a.Endpoint, name, random), created: 1_700_000_000 + len(a.keys[folded])}
	if curve := azureCurves[key.Curve]; curve != nil {
		v.ec = testkit.Must(ecdsa.GenerateKey(curve, rand.Reader))
	} else if key.Size != 0 {
		v.rsa = a.unusedRSAKey(key.Size)
	}
	a.keys[folded] = append(a.keys[folded], v)
	return v
}

// create adds a version if the key exists.
func (a *Azure) create(r *http.Request) (int, string) {
	var key AzureKey
	name := r.PathValue("name")
	if json.UnmarshalRead(r.Body, &key) != nil || !azureName.MatchString(name) {
		return badParameter("the name or the body is not valid")
	}
	if a.deleted[strings.ToLower(name)] {
		return azureRefusal(http.StatusConflict, "Conflict", "ObjectIsDeletedButRecoverable", "the key can only be recovered or purged")
	}
	family := strings.TrimSuffix(key.Type, "-HSM")
	isEC := family == "EC" && azureCurves[key.Curve] != nil
	isRSA := family == "RSA" && slices.Contains([]int{2048, 3072, 4096}, key.Size)
	if !isEC && !isRSA {
		return badParameter("the type, the curve or the size is not valid")
	}
	return a.get(a.addVersion(name, key), r)
}

func (a *Azure) withVersion(handle func(*azureVersion, *http.Request) (int, string)) azureHandler {
	return func(r *http.Request) (int, string) {
		for _, v := range slices.Backward(a.keys[strings.ToLower(r.PathValue("name"))]) {
			if strings.HasSuffix(v.id, r.PathValue("version")) { // the latest, if none is named
				return handle(v, r)
			}
		}
		return azureRefusal(http.StatusNotFound, "KeyNotFound", "", "there is no such key")
	}
}

func (v *azureVersion) attributes() string {
	return fmt.Sprintf(`"attributes":{"enabled":%t,"created":%d}`, !v.disabled, v.created)
}

func (a *Azure) get(v *azureVersion, _ *http.Request) (int, string) {
	if v.disabled {
		return azureRefusal(http.StatusForbidden, "Forbidden", "KeyDisabled", "Operation get is not allowed on a disabled key.")
	}
	numbers := fmt.Sprintf(`"crv":%q`, v.Curve)
	if v.ec != nil {
		point := testkit.Must(v.ec.PublicKey.Bytes())[1:]
		numbers += fmt.Sprintf(`,"x":%q,"y":%q`, base64URL.EncodeToString(point[:len(point)/2]), base64URL.EncodeToString(point[len(point)/2:]))
	} else if v.rsa != nil {
		numbers = fmt.Sprintf(`"n":%q,"e":"AQAB"`, base64URL.EncodeToString(v.rsa.N.Bytes()))
	}
	return http.StatusOK, fmt.Sprintf(`{"key":{"kid":%q,"kty":%q,"key_ops":%s,%s},%s}`,
		v.id, v.Type, testkit.Must(json.Marshal(v.Operations)), numbers, v.attributes())
}

// listVersions goes by the versions' random names, not by their age.
func (a *Azure) listVersions(r *http.Request) (int, string) {
	var items []string
	for _, v := range a.keys[strings.ToLower(r.PathValue("name"))] {
		items = append(items, fmt.Sprintf(`{"kid":%q,%s}`, v.id, v.attributes()))
	}
	slices.Sort(items)
	from, _ := strconv.Atoi(r.URL.Query().Get("$skiptoken"))
	to, next := min(from+pageSize, len(items)), "null"
	if to < len(items) {
		next = fmt.Sprintf(`"%s%s?$skiptoken=%d"`, a.Endpoint, r.URL.Path, to)
	}
	return http.StatusOK, fmt.Sprintf(`{"value":[%s],"nextLink":%s}`, strings.Join(items[from:to], ","), next)
}

// An azureOperation is a request to sign or to verify that the version can serve.
type azureOperation struct {
	family            string // ES, PS or RS
	hash              crypto.Hash
	digest, signature []byte
}

func (v *azureVersion) operate(r *http.Request, do func(azureOperation) string) (int, string) {
	var req struct {
		Algorithm string  `json:"alg"`
		Value     string  `json:"value"`
		Digest    *string `json:"digest"`
	}
	if v.disabled {
		return azureRefusal(http.StatusForbidden, "Forbidden", "KeyDisabled", "the operation is not allowed on a disabled key")
	}
	if json.UnmarshalRead(r.Body, &req) != nil || len(req.Algorithm) != len("ES256") {
		return badParameter("the body is not valid")
	}
	op := azureOperation{family: req.Algorithm[:2], hash: azureHashes[req.Algorithm[2:]]}
	op.digest, _ = base64URL.DecodeString(req.Value)
	if req.Digest != nil {
		op.signature = op.digest
		op.digest, _ = base64URL.DecodeString(*req.Digest)
	}
	suits := v.rsa != nil && (op.family == "PS" || op.family == "RS")
	if v.ec != nil {
		suits = req.Algorithm == fmt.Sprint("ES", min(v.ec.Params().BitSize, 512))
	}
	if !suits || op.hash == 0 || len(op.digest) != op.hash.Size() {
		return badParameter("the algorithm or the digest does not suit the key")
	}
	return http.StatusOK, do(op)
}

var saltOfHashSize = &rsa.PSSOptions{SaltLength: rsa.PSSSaltLengthEqualsHash}

func (a *Azure) sign(v *azureVersion, r *http.Request) (int, string) {
	return v.operate(r, func(op azureOperation) string {
		var signature []byte
		switch op.family {
		case "PS":
			signature = testkit.Must(rsa.SignPSS(rand.Reader, v.rsa, op.hash, op.digest, saltOfHashSize))
		case "RS":
			signature = testkit.Must(rsa.SignPKCS1v15(nil, v.rsa, op.hash, op.digest))
		default:
			size := (v.ec.Params().BitSize + 7) / 8
			first, second, _ := ecdsa.Sign(rand.Reader, v.ec, op.digest)
			signature = append(first.FillBytes(make([]byte, size)), second.FillBytes(make([]byte, size))...)
		}
		return fmt.Sprintf(`{"kid":%q,"value":%q}`, v.id, base64URL.EncodeToString(signature))
	})
}

func (a *Azure) verify(v *azureVersion, r *http.Request) (int, string) {
	return v.operate(r, func(op azureOperation) string {
		var valid bool
		switch half := len(op.signature) / 2; op.family {
		case "PS":
			valid = rsa.VerifyPSS(&v.rsa.PublicKey, op.hash, op.digest, op.signature, saltOfHashSize) == nil
		case "RS":
			valid = rsa.VerifyPKCS1v15(&v.rsa.PublicKey, op.hash, op.digest, op.signature) == nil
		default:
			valid = ecdsa.Verify(&v.ec.PublicKey, op.digest, new(big.Int).SetBytes(op.signature[:half]), new(big.Int).SetBytes(op.signature[half:]))
		}
		return fmt.Sprintf(`{"value":%t}`, valid)
	})
}
