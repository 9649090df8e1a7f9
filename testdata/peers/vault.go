package peers

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// A Vault is a development server with Transit mounted at "transit".
type Vault struct {
	Peer
	// Token is the root token, which Env holds as VAULT_TOKEN.
	Token string
}

// StartVault starts the program vault. It keeps its data in memory.
func StartVault(t testing.TB) *Vault {
	t.Helper()
	address := testkit.FreeAddress().String()
	v := &Vault{Token: rand.Text()}
	v.Endpoint = "http://" + address
	v.Env = []string{"VAULT_ADDR=" + v.Endpoint, "VAULT_TOKEN=" + v.Token}
	run(t, v.Endpoint+"/v1/sys/health", []string{"VAULT_DEV_ROOT_TOKEN_ID=" + v.Token},
		"vault", "server", "-dev", "-dev-no-store-token", "-dev-listen-address="+address)
	// The server is healthy a moment before it has made the root token.
	await(t, "the root token", func() bool {
		status, _ := v.put(t, "sys/mounts/transit", `{"type": "transit"}`)
		return status < http.StatusMultipleChoices
	})
	return v
}

// Write sends JSON to a path below /v1/ as root, and returns the answer.
func (v *Vault) Write(t testing.TB, path, body string) []byte {
	t.Helper()
	status, answer := v.put(t, path, body)
	if status >= http.StatusMultipleChoices {
		t.Fatalf("writing %s: HTTP %d: %s", path, status, answer)
	}
	return answer
}

// NewToken returns a token that has only the given policy, which is in HCL.
func (v *Vault) NewToken(t testing.TB, policy string) string {
	t.Helper()
	name := rand.Text()
	v.Write(t, "sys/policies/acl/"+name, string(testkit.Must(json.Marshal(map[string]string{"policy": policy}))))
	var answer struct {
		Auth struct {
			Token string `json:"client_token"`
		} `json:"auth"`
	}
	testkit.OK(t, json.Unmarshal(v.Write(t, "auth/token/create", `{"no_default_policy": true, "policies": ["`+name+`"]}`), &answer))
	return answer.Auth.Token
}

// StartProxy starts "vault proxy" in front of v, and returns its URL. The proxy
// adds token to each request that has none.
func (v *Vault) StartProxy(t testing.TB, token string) string {
	t.Helper()
	dir, address := t.TempDir(), testkit.FreeAddress().String()
	tokenFile, config := filepath.Join(dir, "token"), filepath.Join(dir, "proxy.hcl")
	testkit.WriteFile(t, tokenFile, token)
	testkit.WriteFile(t, config, fmt.Sprintf(`
vault { address = %q }
auto_auth {
  method "token_file" {
    config = { token_file_path = %q }
  }
}
api_proxy { use_auto_auth_token = true }
listener "tcp" {
  address     = %q
  tls_disable = true
}`, v.Endpoint, tokenFile, address))
	run(t, "http://"+address+"/v1/auth/token/lookup-self", nil, "vault", "proxy", "-config="+config)
	return "http://" + address
}

func (v *Vault) put(t testing.TB, path, body string) (status int, answer []byte) {
	t.Helper()
	request := testkit.Must(http.NewRequest(http.MethodPut, v.Endpoint+"/v1/"+path, strings.NewReader(body)))
	request.Header.Set("X-Vault-Token", v.Token)
	response, err := direct().Do(request)
	testkit.OK(t, err)
	defer response.Body.Close()
	return response.StatusCode, testkit.Must(io.ReadAll(response.Body))
}
