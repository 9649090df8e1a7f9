package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A visitor has a session of the console, and a passkey in software.
type visitor struct {
	g      *guarded
	client *http.Client
	key    *ecdsa.PrivateKey
	id     string
}

func (g *guarded) visitor(name string) *visitor {
	v := &visitor{g: g, client: &http.Client{Jar: testkit.Must(cookiejar.New(nil))}, key: testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	v.sees("Sign out", "sign-in", "token", g.read(name+".token"))
	return v
}

// sees gets a page, or posts the names and values of a form to it.
func (v *visitor) sees(text, page string, form ...string) {
	v.g.t.Helper()
	method, values := http.MethodGet, url.Values{}
	for pair := range slices.Chunk(form, 2) {
		method, values[pair[0]] = http.MethodPost, pair[1:]
	}
	req := testkit.Must(http.NewRequest(method, v.g.url+"/console/"+page, strings.NewReader(values.Encode())))
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Origin", "https://sign.example")
	req.Header.Set("Sec-Fetch-Site", "same-origin")
	resp, err := v.client.Do(req)
	testkit.OK(v.g.t, err)
	defer resp.Body.Close()
	if body := string(testkit.Must(io.ReadAll(resp.Body))); !strings.Contains(body, text) {
		v.g.t.Fatalf("%s %s lacks %q:\n%s", method, page, text, body)
	}
}

func (v *visitor) enrol() *visitor {
	public := testkit.Must(x509.MarshalPKIXPublicKey(v.key.Public()))
	v.id = fmt.Sprintf("%.8x", sha256.Sum256(public))
	v.sees(v.id, "passkeys", "name", "phone", "credential", v.id, "public_key", base64.StdEncoding.EncodeToString(public))
	return v
}

const userVerified = 0x05

func (v *visitor) assert(request, origin string, flags byte) *audit.Assertion {
	var a audit.Approval
	testkit.OK(v.g.t, json.Unmarshal([]byte(v.g.run("approval", "show", request, "--json")), &a))
	client := fmt.Appendf(nil, `{"type":"webauthn.get","challenge":%q,"origin":%q}`, base64.RawURLEncoding.EncodeToString(a.Challenge), origin)
	site, clientHash := sha256.Sum256([]byte("sign.example")), sha256.Sum256(client)
	data := append(site[:], flags, 0, 0, 0, 0)
	signed := sha256.Sum256(slices.Concat(data, clientHash[:]))
	return &audit.Assertion{Passkey: v.id, AuthenticatorData: data, ClientData: client, Signature: testkit.Must(ecdsa.SignASN1(rand.Reader, v.key, signed[:]))}
}

func (v *visitor) decides(answer, request string, a *audit.Assertion) {
	v.g.t.Helper()
	text := base64.StdEncoding.EncodeToString
	v.sees(answer, "approvals/"+request, "decision", "approve", "credential", a.Passkey,
		"authenticator_data", text(a.AuthenticatorData), "client_data", text(a.ClientData), "signature", text(a.Signature))
}

func (v *visitor) approves(answer, request string) {
	v.g.t.Helper()
	v.decides(answer, request, v.assert(request, "https://sign.example", userVerified))
}

// startWithPasskeys returns a site whose rule demands them, and two of its approvers.
func startWithPasskeys(t *testing.T, database *pgtest.Server) (g *guarded, lead, security *visitor) {
	g = startGuarded(t, database, func(w *workspace) { w.configure("passkey = true") }, withAdmin)
	lead, security = g.visitor("lead").enrol(), g.visitor("security").enrol()
	g.machineOf("ops").run("approval", "passkeys", "confirm", lead.id)
	g.run("approval", "passkeys", "confirm", security.id)
	return g, lead, security
}

// verifierOf returns a machine that has only public keys, and the file of approvers.
func (g *guarded) verifierOf(identities ...string) *workspace {
	v := newWorkspace(g.t)
	for _, identity := range append(identities, "notary") {
		v.write("key.pem", g.run("key", "show", identity, "--format", "pem"))
		v.run("key", "import", identity, "--public-key", "key.pem")
	}
	v.write("approvers.json", g.run("approval", "passkeys"))
	return v
}

func verifyApproved(file, identity string, flags ...string) []string {
	return append([]string{"verify-blob", file, "-i", identity, "--proof", "proof", "--notary", "notary", "--approvers", "approvers.json"}, flags...)
}

func TestOnlyAConfirmedPasskeyApproves(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		g, lead, security := startWithPasskeys(t, database)
		ci, sign := g.machineOf("ci"), []string{"sign-blob", g.path("blob"), "-i", "k"}
		id := firstGroup(`approve (\w+)`, ci.exits(exitFailed, sign...))
		other := firstGroup(`approve (\w+)`, ci.exits(exitFailed, "sign-blob", g.path("actions.jsonl"), "-i", "k"))
		g.says(exitFailed, "a token alone", g.as("lead", "approve", id)...)
		thief := g.visitor("lead").enrol()
		thief.sees("nobody confirms their own", "passkeys/"+thief.id, "action", "confirm")
		thief.sees("no passkey", "passkeys/"+security.id, "action", "remove")
		thief.approves("no passkey of this approver", id)
		lead.decides("no passkey of this approver", id, security.assert(id, "https://sign.example", userVerified))
		lead.decides("another request", id, lead.assert(other, "https://sign.example", userVerified))
		lead.decides("another site", id, lead.assert(id, "https://evil.example", userVerified))
		lead.decides("did not verify its user", id, lead.assert(id, "https://sign.example", 0x01))
		lead.approves("Needs 1 more", id)
		lead.approves("Needs 1 more", other)
		g.says(0, "denied", g.as("release", "deny", other)...)

		// Sessions, passkeys and decisions are all restated.
		g.run("audit", "rollover")
		g.kill()
		g.up()
		security.approves("is approved", id)
		ci.run(sign...)
		v := g.verifierOf("k")
		v.write("proof", ci.run("audit", "prove", "--signature", g.path("blob.sig")))
		v.says(0, "approved by security", verifyApproved(g.path("blob"), "k")...)
		v.says(exitUsage, "more than the 2 people", verifyApproved(g.path("blob"), "k", "--approver-quorum", "3")...)
		g.run("audit", "verify")

		// A passkey that is removed takes its open approvals with it.
		id = firstGroup(`approve (\w+)`, ci.exits(exitFailed, sign...))
		lead.approves("Needs 1 more", id)
		security.approves("is approved", id)
		window := firstGroup(`"approval_id": "(\w+)"`, ci.run("approval", "request", "-i", "k", "--file", g.path("ci.token"), "--for", "1h", "--json"))
		lead.approves("Needs 1 more", window)
		lead.sees("Passkeys", "passkeys/"+lead.id, "action", "remove")
		ci.says(exitFailed, "lacks 1", sign...)
		security.sees("has expired", "approvals/"+window)

		g.write("hsm/config.toml", strings.Replace(g.read("hsm/config.toml"), hashOfToken(g, "lead"), strings.Repeat("0", 64), 1))
		g.reload()
		lead.sees("Sign in with the token", "keys")
		security.sees("Sign out", "keys")
	}})
}

func TestAPasskeyNeedsConfirmingAfterALossOrItsCallersRemoval(t *testing.T) {
	g, lead, security := startWithPasskeys(t, nil)
	before := g.read("hsm/config.toml")
	for _, config := range []string{strings.ReplaceAll(before, `"security"`, `"successor"`), before} {
		g.write("hsm/config.toml", config)
		g.reload()
	}
	security.sees("Sign in with the token", "keys")
	if file := g.run("approval", "passkeys"); strings.Contains(file, security.id) || !strings.Contains(file, lead.id) {
		t.Errorf("the approvers are %s", file)
	}
	g.kill()
	restore := g.backUp(".aes/audit")
	g.run("approval", "passkeys", "remove", lead.id)
	restore()
	g.run("audit", "accept-loss", "--reason", "a backup")
	g.says(exitUsage, "no passkey is confirmed", "approval", "passkeys")
}

func hashOfToken(g *guarded, name string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.TrimSpace(g.read(name+".token")))))
}

// forge appends a copy of the chain's last entry of a kind, as whoever can write the file may.
func (g *guarded) forge(event, action string, change func(*audit.Entry)) {
	lines := strings.Split(strings.TrimSpace(g.read(chainFile)), "\n")
	last := testkit.Must(audit.ParseEntry([]byte(lines[len(lines)-1])))
	for _, line := range slices.Backward(lines) {
		if e := testkit.Must(audit.ParseEntry([]byte(line))); e.Event == event && e.Action == action && e.Identity != "notary" {
			e.Seq, e.Time, e.Prev = last.Seq+1, last.Time, fmt.Sprintf("%x", sha256.Sum256([]byte(lines[len(lines)-1])))
			change(e)
			f := testkit.Must(os.OpenFile(g.path(chainFile), os.O_WRONLY|os.O_APPEND, 0))
			testkit.Must(f.Write(append(testkit.Must(e.Line()), '\n')))
			testkit.OK(g.t, f.Close())
			return
		}
	}
	g.t.Fatalf("there is no %s entry", event)
}

func TestAMadeUpApprovalIsFound(t *testing.T) {
	t.Parallel()
	for name, forge := range map[string]func(*guarded, string){
		"without an assertion": func(g *guarded, _ string) {
			g.forge(audit.EventApproval, audit.ActionApprove, func(e *audit.Entry) { e.Caller, e.Assertion = "security", nil })
		},
		"with another's": func(g *guarded, _ string) {
			g.forge(audit.EventApproval, audit.ActionApprove, func(e *audit.Entry) { e.Caller = "security" })
		},
		"in a restated state": func(g *guarded, id string) {
			g.forge(audit.EventApproval, audit.ActionApprove, func(e *audit.Entry) {
				e.Caller = "security"
				state := fmt.Sprintf(`{"requests":{%q:{"decisions":[%s]}}}`, id, testkit.Must(e.Line()))
				*e = audit.Entry{Seq: e.Seq, Time: e.Time, Prev: e.Prev, Event: audit.EventRestate, Outcome: audit.OK}
				e.State = []byte(state)
			})
		},
		"by a passkey of the forger's": func(g *guarded, id string) {
			forger := g.visitor("security").enrol()
			a := forger.assert(id, "https://sign.example", userVerified)
			g.forge(audit.EventApproval, audit.ActionApprove, func(e *audit.Entry) { e.Caller, e.Assertion = "security", a })
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, lead, _ := startWithPasskeys(t, nil)
			v, id := g.verifierOf("k"), g.request()
			lead.approves("Needs 1 more", id)
			forge(g, id)
			g.says(exitFailed, "is made up", "audit", "verify")
			g.sign(http.StatusForbidden)

			// Whoever can write the record can also sign with the key itself, and have that notarised.
			g.kill()
			signature := g.sh("openssl dgst -sha256 -sign .aes/keys/k/private_key.pem blob | tee blob.sig")
			g.forge(audit.EventSign, "", func(e *audit.Entry) {
				e.Outcome, e.Error, e.Algorithm, e.KeyID = audit.OK, "", "ECDSA-P256-SHA256", g.keyID("k")
				e.SignatureSHA256, e.Approvers = audit.HashSignature([]byte(signature)), []string{"lead", "security"}
			})
			g.run("audit", "checkpoint")
			v.write("proof", g.run("audit", "prove", "--signature", "blob.sig"))
			v.says(0, "approved by lead", verifyApproved(g.path("blob"), "k", "--approver-quorum", "1")...)
			v.says(exitFailed, "not_approved", verifyApproved(g.path("blob"), "k")...)
		})
	}
}
