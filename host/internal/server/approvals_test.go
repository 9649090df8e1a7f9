package server

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const signProd = `POST /v1/sign {"identity": "prod-a", "data": "aGk=", "subject": "hi"}`

var approvalCallers = tokenCaller("ci", `"prod-*"`, `"sign", "certify"`) + tokenCaller("other-ci", `"prod-*"`, `"sign"`) +
	tokenCaller("lead", `"prod-*"`, `"sign", "approve"`) + tokenCaller("security", "", `"approve"`) +
	tokenCaller("release", "", `"approve"`) + tokenCaller("bystander", "", `"approve"`)

func approvalRule(more string) string {
	return "[[approval]]\nidentities = [\"prod-*\"]\napprovers = [\"lead\", \"security\", \"release\"]\n" + more + "\n"
}

func newApprovalRig(t *testing.T, rule string) *rig {
	r := newRig(t, approvalCallers+approvalRule(rule))
	testkit.Must(r.cli.Keys.Generate(t.Context(), "prod-a", keys.Options{}))
	return r
}

func (r *rig) decide(status int, token, id, decision string) answer {
	r.t.Helper()
	return r.want(status, token, fmt.Sprintf(`POST /v1/approvals/%s {"decision": %q, "comment": "seen"}`, id, decision))
}

func (r *rig) approve(id string) {
	r.t.Helper()
	r.decide(200, "security", id, "approve")
	r.decide(200, "release", id, "approve")
}

func wantText(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %q, want %q", what, got, want)
	}
}

func TestAnApprovalGivesOneSignature(t *testing.T) {
	t.Parallel()
	r := newApprovalRig(t, "quorum = 2")
	id := r.want(403, "ci", signProd).member("approval_id")
	wantText(t, "the ID of the same request", r.want(403, "ci", signProd).member("approval_id"), id)
	shown := r.want(200, "security", "GET /v1/approvals/"+id)
	wantText(t, "the digest shown", shown.member("artefact_sha256"), fmt.Sprintf("%x", sha256.Sum256([]byte("hi"))))
	r.want(200, "ci", "GET /v1/approvals/"+id)
	r.want(403, "other-ci", "GET /v1/approvals/"+id)
	for token, listed := range map[string]bool{"lead": true, "bystander": false} {
		if got := strings.Contains(r.want(200, token, "GET /v1/approvals").body, id); got != listed {
			t.Errorf("listed for %s: %v", token, got)
		}
	}
	r.decide(403, "bystander", id, "approve")
	r.decide(403, "ci", id, "approve")
	r.decide(400, "security", id, "maybe")
	r.decide(404, "security", "nosuchrequest", "approve")
	r.decide(200, "security", id, "approve")
	wantText(t, "the state after one person twice", r.decide(200, "security", id, "approve").member("state"), "pending")
	r.want(403, "ci", signProd)
	wantText(t, "the state", r.decide(200, "release", id, "approve").member("state"), "approved")

	for token, request := range map[string]string{
		"other-ci": signProd, "ci": strings.Replace(signProd, "aGk=", "aG8=", 1),
	} {
		if r.want(403, token, request).member("approval_id") == id {
			t.Errorf("%s as %s has the same ID", request, token)
		}
	}
	r.want(403, "ci", strings.Replace(signProd, `"subject"`, `"purpose": "certificate", "subject"`, 1))

	var wg sync.WaitGroup
	statuses := make([]int, 8)
	for i := range statuses {
		wg.Go(func() { statuses[i] = r.ask("ci", signProd).status })
	}
	wg.Wait()
	if text := fmt.Sprint(statuses); strings.Count(text, "200") != 1 || strings.Count(text, "403") != 7 {
		t.Errorf("eight requests at once got %s", text)
	}
	var signed []string
	for _, e := range r.chain() {
		if e.Event == audit.EventSign && e.Outcome == audit.OK && e.Identity == "prod-a" {
			signed = append(signed, fmt.Sprint(e.ApprovalID, e.Approvers))
		}
	}
	wantText(t, "the signatures on record", fmt.Sprint(signed), "["+id+"[security release]]")
	r.decide(409, "lead", id, "deny")
}

func TestADenialEndsARequestAndNobodyApprovesTheirOwn(t *testing.T) {
	t.Parallel()
	r := newApprovalRig(t, "quorum = 2")
	id := r.want(403, "lead", signProd).member("approval_id")
	r.decide(403, "lead", id, "approve")
	r.approve(id)
	r.decide(200, "release", id, "deny")
	refusal := r.want(403, "lead", signProd)
	wantText(t, "the ID after a denial", refusal.member("approval_id"), id)
	wantText(t, "the refusal", refusal.member("error"), "request "+id+` was denied by release: "seen"`)
	r.decide(409, "security", id, "approve")
}

func TestAFailingBackEndUsesNoApprovalUp(t *testing.T) {
	t.Parallel()
	r := newApprovalRig(t, "quorum = 2")
	r.approve(r.want(403, "ci", signProd).member("approval_id"))
	key := filepath.Join(r.root, ".aes", "keys", "prod-a", "private_key.pem")
	testkit.OK(t, os.Rename(key, key+".away"))
	r.want(404, "ci", signProd)
	testkit.OK(t, os.Rename(key+".away", key))
	r.want(200, "ci", signProd)
}

func TestRequestsExpireAndAreBounded(t *testing.T) {
	t.Parallel()
	r := newApprovalRig(t, "quorum = 2")
	id := r.want(403, "ci", signProd).member("approval_id")
	r.approve(id)
	for n := range 32 {
		status := map[bool]int{true: 403, false: 429}[n < 31]
		r.want(status, "ci", strings.Replace(signProd, "aGk=", fmt.Sprintf("%04d", n), 1))
	}
	r.want(403, "other-ci", signProd)
	testkit.OK(t, r.Reload(t.Context(), parse(approvalCallers+approvalRule("quorum = 2\nexpires = \"1ms\""))))
	r.decide(409, "lead", id, "approve")
	if r.want(403, "ci", signProd).member("approval_id") == id {
		t.Error("an expired request was given again")
	}
}

func TestCertifySignsTheApprovedBytes(t *testing.T) {
	t.Parallel()
	r := newApprovalRig(t, "quorum = 2")
	testkit.Must(r.cli.Keys.Generate(t.Context(), "prod-a@pqc", keys.Options{}))
	trace := filepath.Join(r.root, "runs", "ours", "run.jsonl") // "r" is another team's
	testkit.WriteFile(t, trace, "{}\n")
	testkit.OK(t, os.Chtimes(trace, time.Time{}, time.Now().Add(-time.Hour)))
	const certify = `POST /v1/certify {"run_id": "ours", "identity": "prod-a", "pqc": true}`
	id := r.want(403, "ci", certify).member("approval_id")
	time.Sleep(2 * time.Millisecond) // a new certificate would have another time
	wantText(t, "the ID of the same request", r.want(403, "ci", certify).member("approval_id"), id)
	approved := r.want(200, "lead", "GET /v1/approvals/"+id).member("artefact_sha256")
	r.approve(id)
	r.approve(r.want(403, "ci", certify).member("approval_id")) // the other half's
	r.want(200, "ci", certify)
	c := testkit.Must(certificate.Parse(testkit.Must(r.cli.Certificates().Read("ours"))))
	wantText(t, "the signed bytes' digest", fmt.Sprintf("%x", sha256.Sum256(c.Message(c.Signatures[0]))), approved)
	wantText(t, "the verdict", r.want(200, "ci", "GET /v1/verify/ours").member("verified"), "true")
	r.want(403, "ci", certify)
}

func TestNoHostGoesRoundARuleAndLiftingItIsOnRecord(t *testing.T) {
	t.Parallel()
	r := newApprovalRig(t, "quorum = 2")
	r.want(403, "ci", signProd)
	req := &api.SignRequest{Identity: "prod-a", Payload: interceptor.Payload{Message: []byte("hi")}}
	_, err := r.cli.Sign(t.Context(), req)
	r.approve(interceptor.ProofOf(err)[interceptor.ProofApprovalID])
	testkit.Must(r.cli.Sign(t.Context(), req))

	bare := testkit.Must(node.New(node.Options{Root: r.root, Program: program}))
	defer bare.Close()
	if _, err := bare.Sign(t.Context(), req); interceptor.KindOf(err) != interceptor.Denied {
		t.Errorf("a host without the configuration: %v", err)
	}
	before := len(r.chain())
	testkit.Must(r.cli.PluginCheck().Run(t.Context(), "pem", "prod-a"))
	testkit.OK(t, r.Reload(t.Context(), r.current.cfg))
	if added := r.chain()[before:]; len(added) > 0 {
		t.Errorf("a plugin check and the same configuration added %+v", added[0])
	}

	lifted := parse(approvalCallers)
	testkit.OK(t, r.Reload(t.Context(), lifted))
	wantText(t, "the last entry's digest", r.lastEntry().ConfigSHA256, lifted.SHA256())
	r.want(200, "ci", signProd)
	testkit.Must(bare.Sign(t.Context(), req))
}

func TestRulesThatCouldNeverBeMet(t *testing.T) {
	t.Parallel()
	lead := tokenCaller("lead", `"prod-*"`, `"sign", "approve"`)
	rule := func(approvers, more string) string {
		return "[[approval]]\nidentities = [\"prod-*\"]\napprovers = [" + approvers + "]\n" + more
	}
	for text, want := range map[string]string{
		approvalCallers + approvalRule("quorum = 4"):                   "quorum must be from 1 to 3",
		approvalCallers + approvalRule("quorum = 0"):                   "quorum must be from 1 to 3",
		approvalCallers + rule(`"lead", "lead"`, "quorum = 2"):         "listed twice",
		approvalCallers + rule(`"nobody"`, ""):                         "is no [[server.caller]]",
		approvalCallers + rule(`"ci"`, ""):                             "lacks the action",
		approvalCallers + rule("", ""):                                 "needs approvers",
		lead + rule(`"lead"`, ""):                                      "too few for the quorum",
		lead + rule(`"lead"`, "[audit]\nidentity = \"prod-notary\"\n"): "cannot wait for approval",
	} {
		cfg, err := config.Parse("test.toml", []byte(text))
		if err == nil {
			_, err = New(Options{Host: node.Options{Config: cfg, Root: t.TempDir()}})
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
