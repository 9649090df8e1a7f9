package vault

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/vault/api"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
	"github.com/sealhost/sealhost/plugins/internal/cloud"
)

const (
	// maxReply leaves room for a key with thousands of versions.
	maxReply = 16 << 20
	// idleConnections lets a busy server reuse its connections.
	idleConnections = 100
	// noToken is the token source that leaves the token to an agent or a proxy.
	noToken = "none"
)

var visibleASCII = regexp.MustCompile(`^[!-~]*$`)

// A client makes requests with a token that it reads on first use, and again
// whenever the server refuses it.
type client struct {
	address     string
	namespace   string
	tokenSource string
	// tokenOptional is set if no source was named. If the usual variable is
	// empty too, requests go without a token, as they must behind a proxy that
	// adds its own.
	tokenOptional bool
	caCert        string

	conn *cloud.Lazy[api.Client]
}

// variableName returns the name of BAO_<suffix> if that is set, else VAULT_<suffix>.
func variableName(suffix string) string {
	if os.Getenv("BAO_"+suffix) != "" {
		return "BAO_" + suffix
	}
	return "VAULT_" + suffix
}

func newClient(s settings) (*client, error) {
	c := &client{
		address:       cmp.Or(s.Address, os.Getenv(variableName("AGENT_ADDR")), os.Getenv(variableName("ADDR"))),
		namespace:     strings.Trim(cmp.Or(s.Namespace, os.Getenv(variableName("NAMESPACE"))), "/"),
		tokenSource:   cmp.Or(s.TokenSource, "env:"+variableName("TOKEN")),
		tokenOptional: s.TokenSource == "",
		caCert:        cmp.Or(s.CACert, os.Getenv(variableName("CACERT"))),
	}
	c.conn = &cloud.Lazy[api.Client]{Open: c.open, Describe: func(_ string, explained error) error { return explained }}
	if !visibleASCII.MatchString(c.namespace) {
		return nil, cloud.Invalid("the namespace %q has a space or a special character", c.namespace).
			WithSetting("namespace").
			WithHint(`write it like "team" or "org/team"`)
	}
	if c.address != "" && !strings.HasPrefix(c.address, "unix://") {
		if err := cloud.CheckURL("the server's address", c.address); err != nil {
			return nil, cloud.InSetting("address", err)
		}
	}
	if c.tokenSource == noToken {
		return c, nil
	}
	return c, cloud.InSetting("token_source", interceptor.CheckSecretSource(c.tokenSource))
}

// String names the server and the namespace.
func (c *client) String() string {
	if c.namespace == "" {
		return c.address
	}
	return c.address + " in namespace " + c.namespace
}

func (c *client) open(context.Context) (*api.Client, error) {
	if c.address == "" {
		return nil, cloud.Invalid("no address of a Vault or OpenBao server is set").
			WithHint("set address in the plugin's config, or VAULT_ADDR")
	}
	token, err := c.readToken()
	if err != nil {
		return nil, err
	}
	config := api.DefaultConfig()
	config.Address, config.AgentAddress = c.address, ""
	config.MaxRetries, config.Timeout = 0, 0 // the call's deadline rules
	conn, err := api.NewClient(config)
	if err != nil {
		return nil, cloud.Invalid("%s", cloud.Line(err.Error())).WithHint("check the VAULT_* variables")
	}
	transport := config.HttpClient.Transport.(*http.Transport)
	transport.MaxIdleConnsPerHost = idleConnections
	transport.TLSClientConfig.InsecureSkipVerify = false // whatever VAULT_SKIP_VERIFY says
	if c.caCert != "" {
		if err := trustCA(config, c.caCert); err != nil {
			return nil, cloud.Invalid("reading the CA certificate %s: %w", c.caCert, err).
				WithHint("name a file of PEM certificates")
		}
	}
	conn.SetNamespace(c.namespace)
	conn.SetToken(token) // even an empty one, in place of what the client read from VAULT_TOKEN
	return conn, nil
}

func trustCA(config *api.Config, path string) (err error) {
	config.HttpClient.Transport.(*http.Transport).TLSClientConfig.RootCAs, err = keytext.Authorities(path)
	return err
}

// readToken returns "" if no token is to be sent.
func (c *client) readToken() (string, error) {
	if c.tokenSource == noToken || (c.tokenOptional && os.Getenv(variableName("TOKEN")) == "") {
		return "", nil
	}
	token, err := interceptor.ReadSecret(c.tokenSource)
	if err != nil {
		return "", err
	}
	token = strings.TrimSpace(token)
	if token == "" || !visibleASCII.MatchString(token) {
		return "", cloud.Invalid("%s holds something other than one token", c.tokenSource).
			WithHint("put the token there by itself")
	}
	return token, nil
}

// call makes a request that is safe to repeat: a read if body is nil, else a
// write. It decodes the answer into reply, unless that is nil.
func (c *client) call(ctx context.Context, path string, body, reply any) error {
	_, err := cloud.Call(ctx, c.conn, path, c.request(ctx, path, body, reply))
	return err
}

// callOnce is call for a request that must not take effect twice.
func (c *client) callOnce(ctx context.Context, path string, body, reply any) error {
	_, err := cloud.CallOnce(ctx, c.conn, path, c.request(ctx, path, body, reply))
	return err
}

func (c *client) request(ctx context.Context, path string, body, reply any) func(*api.Client) (struct{}, error) {
	return func(conn *api.Client) (struct{}, error) { return struct{}{}, c.try(ctx, conn, path, body, reply) }
}

func (c *client) try(ctx context.Context, conn *api.Client, path string, body, reply any) error {
	used := conn.Token()
	err := c.send(ctx, conn, path, body, reply)
	if interceptor.KindOf(err) != interceptor.Denied {
		return err
	}
	// An agent may have written a new token since.
	token, readErr := c.readToken()
	if readErr != nil {
		return readErr
	}
	if token != used {
		conn.SetToken(token)
		err = c.send(ctx, conn, path, body, reply)
		if interceptor.KindOf(err) != interceptor.Denied {
			return err
		}
	}
	return c.explainRefusal(ctx, conn, err)
}

// explainRefusal tells a refusal by policy from a dead token. OpenBao and older Vaults
// answer both alike, but a live token can look itself up.
func (c *client) explainRefusal(ctx context.Context, conn *api.Client, refusal error) error {
	const hint = "log in again, or check the agent that writes the token"
	if conn.Token() == "" {
		if interceptor.KindOf(c.send(ctx, conn, "auth/token/lookup-self", nil, nil)) != interceptor.Denied {
			return refusal
		}
		return cloud.Invalid("no token was sent, and no proxy at %s added one that works: %w", c, refusal).
			WithHint("set %s or token_source, or check the proxy's auto_auth and use_auto_auth_token",
				variableName("TOKEN"))
	}
	if serverSays(refusal, "invalid token") {
		return cloud.Invalid("the token from %s is wrong or has expired", c.tokenSource).WithHint(hint)
	}
	if interceptor.KindOf(c.send(ctx, conn, "auth/token/lookup-self", nil, nil)) == interceptor.Denied {
		return cloud.Invalid("the token from %s is wrong, has expired, or may not even look itself up: %w",
			c.tokenSource, refusal).
			WithHint(hint)
	}
	return refusal
}

func (c *client) send(ctx context.Context, conn *api.Client, path string, body, reply any) error {
	token := conn.Token()
	response, err := exchange(ctx, conn, path, body)
	if response != nil {
		defer response.Body.Close()
	}
	if refusal, ok := errors.AsType[*api.ResponseError](err); ok {
		return explain(path, refusal, token)
	}
	var text []byte
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(response.Body, maxReply))
	}
	if err != nil {
		// HTTP/2 would go on using a connection whose other end has vanished.
		conn.CloneConfig().HttpClient.CloseIdleConnections()
		return cloud.NoAnswer("asking "+c.String()+" for "+path, err,
			"name the server's certificate authority in ca_cert")
	}
	if response.StatusCode >= http.StatusMultipleChoices || (reply != nil && json.Unmarshal(text, reply) != nil) {
		return strangeAnswer(path, "reply from Transit")
	}
	return nil
}

func exchange(ctx context.Context, conn *api.Client, path string, body any) (*api.Response, error) {
	if body == nil {
		return conn.Logical().ReadRawWithContext(ctx, path)
	}
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return conn.Logical().WriteRawWithContext(ctx, path, text)
}
