//go:build peers

package main

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// startRegistry runs Docker's registry, and returns its address on loopback. The
// registry cannot tell a port that it chose, so it has a socket behind a proxy.
func startRegistry(t testing.TB) string {
	dir := testkit.Must(os.MkdirTemp("", "registry")) // short enough for a socket
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	testkit.WriteFile(t, filepath.Join(dir, "config.yml"),
		fmt.Sprintf("version: 0.1\nstorage: {inmemory: {}}\nhttp: {net: unix, addr: %q, relativeurls: true}\n", socket))
	cmd := exec.Command(testkit.Tool(t, "docker-registry"), "serve", filepath.Join(dir, "config.yml"))
	testkit.OK(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("unix", socket)
		if err == nil {
			conn.Close()
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("the registry did not start: %v", err)
		}
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "registry"})
	proxy.Transport = &http.Transport{DialContext: dial}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// pushImage pushes an image without layers, and returns its name with its digest.
func pushImage(t testing.TB, registry, name string) string {
	send := func(method, path, mediaType, body string) (location string) {
		req := testkit.Must(http.NewRequest(method, "http://"+registry+path, strings.NewReader(body)))
		req.Header.Set("Content-Type", mediaType)
		resp, err := http.DefaultClient.Do(req)
		testkit.OK(t, err)
		defer resp.Body.Close()
		if resp.StatusCode/100 != 2 {
			t.Fatalf("%s %s: %s", method, path, resp.Status)
		}
		return resp.Header.Get("Location")
	}
	digest := func(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }
	const config = `{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": []}}`
	const manifestType = "application/vnd.oci.image.manifest.v1+json"
	manifest := fmt.Sprintf(`{"schemaVersion": 2, "mediaType": %q, "layers": [],
		"config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": %q, "size": %d}}`, manifestType, digest(config), len(config))
	upload := send(http.MethodPost, "/v2/"+name+"/blobs/uploads/", "", "")
	send(http.MethodPut, upload+"&digest="+digest(config), "application/octet-stream", config)
	send(http.MethodPut, "/v2/"+name+"/manifests/latest", manifestType, manifest)
	return registry + "/" + name + "@" + digest(manifest)
}

// withCosign sets the flags $sign and $verify, which keep cosign offline. Any
// request beyond loopback would go to a proxy that fails the test.
func (d *desk) withCosign() {
	testkit.Tool(d.t, "cosign")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.t.Errorf("a request for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	d.t.Cleanup(proxy.Close)
	d.env = append(d.env, "HTTP_PROXY="+proxy.URL, "HTTPS_PROXY="+proxy.URL,
		"sign=--use-signing-config=false --tlog-upload=false --new-bundle-format=false",
		"verify=--insecure-ignore-tlog=true --new-bundle-format=false")
}

// Those who verify have neither the plugin nor a workspace.
const useCosign = `
	cosign public-key --key sealhost://$ID > key.pem
	sealhost key show $ID --format pem | cmp - key.pem
	if [ $ID = ED25519 ]; then # with $sign, cosign 3.0.4 panics for any Ed25519 key, its own too
		cosign signing-config create --out signing.json
		cosign trusted-root create --out root.json
		cosign sign-blob --signing-config signing.json --trusted-root root.json --key $KEY --bundle blob.bundle blob
		sed 's/.*"signature": *"\([^"]*\)".*/\1/' blob.bundle | tr -d '\n' > blob.sig
	else
		cosign sign-blob $sign --key $KEY --output-signature blob.sig blob
	fi
	cosign attest-blob $sign --key $KEY --type https://example.com/p --predicate predicate.json --output-signature blob.att blob
	cosign sign $sign --key $KEY $IMAGE
	cosign verify-blob $verify --key $KEY --signature blob.sig blob
	if cosign verify-blob $verify --key $KEY --signature blob.sig predicate.json; then exit 1; fi
	cosign=$(command -v cosign) PATH=/nowhere PROJECT_ROOT=/nowhere
	$cosign verify-blob $verify $HASH --key key.pem --signature blob.sig blob
	$cosign verify-blob-attestation $verify $HASH --key key.pem --type https://example.com/p --signature blob.att blob
	$cosign verify $verify $HASH --key key.pem $IMAGE`

func TestPeerCosign(t *testing.T) {
	atEachDesk(t, func(t *testing.T, d *desk) {
		d.withCosign()
		registry := startRegistry(t)
		d.write("blob", "a release")
		d.write("predicate.json", `{"note": "SECRET"}`)
		blob := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("a release")))
		for algorithm, hash := range map[interceptor.Algorithm]string{
			interceptor.Ed25519: "", interceptor.ECDSAP256: "", interceptor.RSAPKCS1: "",
			interceptor.ECDSAP384: "sha384", interceptor.ECDSAP521: "sha512",
		} {
			identity := d.newKey(algorithm)
			image := pushImage(t, registry, strings.ToLower(identity))
			d.env = append(d.env, "IMAGE="+image, "KEY=sealhost://"+identity, "HASH=")
			if hash != "" {
				d.shFails(useCosign, "SHA-256 was asked for", "pinned with "+identity, "--algorithm ECDSA-P256-SHA256", "sealhost://"+identity+"/"+hash)
				d.env = append(d.env, "KEY=sealhost://"+identity+"/"+hash, "HASH=--signature-digest-algorithm="+hash)
			}
			d.sh(useCosign)
			d.wantSigned(identity, "cosign blob "+blob, `cosign attestation "https://example.com/p" of blob@`+blob, "cosign image "+regexp.QuoteMeta(image))
			d.wantRecorded(testkit.Must(base64.StdEncoding.DecodeString(d.read("blob.sig"))))
		}
		d.newKey(interceptor.RSAPSS)
		d.shFails(`cosign sign-blob $sign --key sealhost://$ID blob`, "PKCS#1 v1.5 padding was asked for", "pinned with RSA-PSS-SHA256", "--algorithm RSA-PSS-SHA256,RSA-PKCS1-SHA256")
		if d.url != "" {
			d.newNamedKey("zed", interceptor.ECDSAP256)
			d.shFails(`cosign sign-blob $sign --key sealhost://zed blob`, "ci may not use the identity", "hint: ")
		}
	})
}

// With a signing configuration, cosign sends a digest beside the message. This
// one names no service.
func TestPeerCosignBundles(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	d.withCosign()
	d.write("blob", "a release")
	d.sh(`cosign signing-config create --out signing.json; cosign trusted-root create --out root.json
		cosign generate-key-pair --kms sealhost://made; sealhost key show made --format pem | cmp - cosign.pub`)
	d.sh(`cosign sign-blob --signing-config signing.json --trusted-root root.json --key sealhost://made --bundle bundle.json blob
		cosign verify-blob --insecure-ignore-tlog --trusted-root root.json --key cosign.pub --bundle bundle.json blob`)
	d.wantSigned("made", fmt.Sprintf("cosign blob sha256:%x", sha256.Sum256([]byte("a release"))))

	// Here cosign overrules the hash in the reference, so the hint must not offer that.
	d.newKey(interceptor.RSAPKCS1SHA512)
	d.shFails(`cosign sign-blob --signing-config signing.json --trusted-root root.json --key sealhost://$ID/sha512 --bundle rsa.json blob`,
		"pinned with RSA-PKCS1-SHA512", "--algorithm RSA-PKCS1-SHA512,RSA-PKCS1-SHA256\n")
}

const verifyWithPyJWT = `
import jwt, sys
token = open(sys.argv[2]).read().strip()
key = jwt.PyJWKClient(sys.argv[1]).get_signing_key_from_jwt(token)
claims = jwt.decode(token, key.key, algorithms=[sys.argv[3]])
print(claims["sub"], claims["big"])`

func TestPeerJWTVerifiesInPythonAcrossARotation(t *testing.T) {
	t.Parallel()
	python := testkit.Python(t, "jwt", "cryptography")
	d := newRemoteDesk(t)
	d.write("claims.json", oddClaims)
	d.write("verify.py", verifyWithPyJWT)
	for _, algorithm := range append([]interceptor.Algorithm{interceptor.RSAPKCS1, interceptor.RSAPSSSHA384}, everyKind...) {
		identity := d.newKey(algorithm)
		verify := func(file string) string {
			return fmt.Sprintf("%s verify.py %s/v1/identity/$ID/jwks.json %s %s", python, d.url, file, algorithm.JOSE())
		}
		d.sh("sealhost jwt --identity $ID claims.json > old.jwt")
		d.keeper.run("key", "rotate", identity, "--generate")
		d.shFails("sealhost jwt --identity $ID claims.json", "sealhost key rotate")
		d.sh("sealhost key rotate $ID; sealhost jwt --identity $ID claims.json > new.jwt")
		for _, file := range []string{"old.jwt", "new.jwt"} {
			wantPhrases(t, d.sh(verify(file)), "deploy 12345678901234567890123")
		}
		d.wantSigned(identity, `jwt sub "deploy".*`, `jwt sub "deploy".*`)
		d.keeper.run("key", "revoke", identity, "--key-id", d.blobEntries(identity)[0].KeyID)
		d.shFails(verify("old.jwt"), "Unable to find a signing key")
		d.sh(verify("new.jwt"))
	}
}

func TestPeerRecipes(t *testing.T) {
	recipes := codeBlocks(readDoc(filepath.Join(testkit.Root(), "docs", "tools.md")), "sh")
	atEachDesk(t, func(t *testing.T, d *desk) {
		d.withCosign()
		image := pushImage(t, startRegistry(t), "app")
		d.env = append(d.env, "IMAGE="+image)
		d.keeper.sh(recipes[0])
		d.sh(strings.Join(recipes[1:], ""))
		d.wantSigned("images", "cosign blob .*", "cosign image .*", `cosign attestation "https://example.com/evaluation/v1" of `+regexp.QuoteMeta(image))
		d.keeper.run("audit", "verify")

		// The recipe's policy turns away a failed run, and a predicate that does not say.
		for name, compliance := range map[string]string{"failed": `"status": "fail", "score": 1`, "silent": `"score": 1`} {
			d.write("other.json", `{"compliance": {`+compliance+`}}`)
			d.env = append(d.env, "type=https://example.com/"+name)
			d.sh(`cosign attest $sign --key sealhost://images --type $type --predicate other.json $IMAGE`)
			d.shFails(`cosign verify-attestation $verify --key images.pem --type $type --policy passed.cue $IMAGE`, "compliance.status")
		}
	})
}

func TestPeerCosignBundleFromARunner(t *testing.T) {
	t.Parallel()
	d := newRunnerDesk(t)
	d.withCosign()
	d.keeper.run("key", "generate", "images", "--algorithm", "ECDSA-P256-SHA256")
	d.write("blob", "a release")
	d.sh(`cosign signing-config create --out signing.json; cosign trusted-root create --out root.json
		cosign public-key --key sealhost://images > images.pem
		SEALHOST_METADATA=commit=abc cosign sign-blob --signing-config signing.json --trusted-root root.json --key sealhost://images --bundle bundle.json blob
		cosign verify-blob --insecure-ignore-tlog --trusted-root root.json --key images.pem --bundle bundle.json blob`)
	d.says(0, `commit="abc"`, "audit", "log", "--file", "blob")
	d.shFails(`cosign verify-blob --insecure-ignore-tlog --trusted-root root.json --key sealhost://images --bundle bundle.json blob`)
}
