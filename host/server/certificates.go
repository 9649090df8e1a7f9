package server

import (
	"bytes"
	"cmp"
	"maps"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/usertext"
	"github.com/sealhost/sealhost/interceptor"
)

const maxPage = 1000

func listCertificates(c *call) error {
	limit, err := c.intParam("limit", 100, maxPage)
	if err != nil {
		return err
	}
	ids, next, err := c.host.Certificates().ListFunc(c.r.URL.Query().Get("after"), max(int(limit), 1), c.maySee)
	if err != nil {
		return public(err, "folder of runs")
	}
	type item struct {
		RunID string `json:"run_id"`
	}
	page := struct {
		Certificates []item `json:"certificates"`
		Next         string `json:"next,omitzero"`
	}{Next: next}
	for _, id := range ids {
		page.Certificates = append(page.Certificates, item{id})
	}
	return reply(c, page)
}

// readCertificate returns the certificate that the path names. One that the store
// refuses to read, such as a link out of its folder, is reported as missing.
func (c *call) readCertificate() ([]byte, error) {
	data, err := c.host.Certificates().Read(c.r.PathValue("run_id"))
	if err != nil && interceptor.KindOf(err) != interceptor.Unavailable {
		err = interceptor.Errorf(interceptor.NotFound, "%w", err)
	}
	if err != nil {
		return nil, public(err, "certificate for that run")
	}
	return data, nil
}

func getCertificate(c *call) error {
	data, err := c.readCertificate()
	if err != nil {
		return err
	}
	return c.send(jsonType, data)
}

func verifyRun(c *call) error {
	if _, err := c.readCertificate(); err != nil {
		return err
	}
	policy, err := c.host.GatePolicy()
	if err != nil {
		return public(err, "policy")
	}
	report, err := c.host.VerifyRun(c.ctx, certificate.VerifyOptions{
		RunID: c.r.PathValue("run_id"), Policy: policy, HideUnlisted: true, Progress: c.load.giveWay(),
	})
	if err != nil && (report == nil || len(report.Reasons) == 0) {
		return public(interceptor.Errorf(interceptor.Unavailable, "%w", err), "verdict")
	}
	c.w.Header().Set("Vary", "Accept")
	c.w.Header().Set("Cache-Control", "no-store")
	if strings.Contains(c.r.Header.Get("Accept"), "text/html") {
		return c.sendPage(report)
	}
	verdict := struct {
		RunID     string               `json:"run_id"`
		Verified  bool                 `json:"verified"`
		Timestamp time.Time            `json:"timestamp"`
		Method    string               `json:"method"`
		Manifest  jsontext.Value       `json:"manifest"`
		Reasons   []certificate.Reason `json:"reasons"`
	}{report.RunID, report.OK, report.At, "sealhost gate", manifestOf(report.Certificate), report.Reasons}
	return reply(c, verdict)
}

// manifestOf is null for a certificate that only Python takes for JSON.
func manifestOf(c *certificate.Certificate) jsontext.Value {
	if c != nil {
		if text, err := usertext.Decode(c.Raw); err == nil && jsontext.Value(text).IsValid(jsontext.AllowInvalidUTF8(true)) {
			return text
		}
	}
	return jsontext.Value("null")
}

// sendPage sends the gate's page, without the server's own paths.
func (c *call) sendPage(report *certificate.Report) error {
	store := c.host.Certificates()
	hide := strings.NewReplacer(report.Registry, "the server's registry", store.Runs+string(filepath.Separator), "",
		store.Reports+string(filepath.Separator), "", c.host.AuditDir(), "the server's audit folder").Replace
	report.Registry = hide(report.Registry)
	for i := range report.Warnings {
		report.Warnings[i] = hide(report.Warnings[i])
	}
	for i := range report.Checks {
		check := &report.Checks[i]
		check.Detail = hide(check.Detail)
		if check.Status == certificate.Unfinished {
			check.Detail = "could not finish"
		}
		for j := range check.Failures {
			check.Failures[j].Detail = hide(check.Failures[j].Detail)
		}
	}
	var page bytes.Buffer
	if err := report.WriteHTML(&page); err != nil {
		return err
	}
	c.w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	return c.send([]string{"text/html; charset=utf-8"}, page.Bytes())
}

type certifyRequest struct {
	RunID     string            `json:"run_id"`
	Identity  string            `json:"identity"`
	Status    string            `json:"status"`
	Score     *float64          `json:"score"`
	Metrics   jsontext.Value    `json:"metrics"`
	PolicyRef string            `json:"policy_ref"`
	TTL       *int              `json:"ttl"`
	GitHash   string            `json:"git_hash"`
	PQC       bool              `json:"pqc"`
	Prehash   bool              `json:"prehash"`
	Metadata  map[string]string `json:"metadata"`
}

func certify(c *call) error {
	body, err := decode[certifyRequest](c)
	if err != nil {
		return err
	}
	identity := cmp.Or(body.Identity, defaultIdentity)
	req := &host.SignRequest{Identity: identity, Purpose: interceptor.Certificate, Subject: body.RunID}
	if err := c.authorize(actionCertify, req, identity); err != nil {
		return err
	}
	opts := c.opts.Certify
	opts.MayReplace = func(signers []string) error {
		err := c.caller.permit(actionCertify, signers...)
		if err != nil {
			err = interceptor.Errorf(interceptor.Denied, "the run has another signer's certificate: %v", err).
				WithHint("give your run an ID of its own")
		}
		return c.refuse(actionCertify, req, err)
	}
	opts.RunID, opts.Identities, opts.Status, opts.Score = body.RunID, []string{identity}, body.Status, body.Score
	if body.PolicyRef != "" {
		opts.PolicyRef = body.PolicyRef
	}
	if body.TTL != nil {
		opts.TTL = *body.TTL
	} else if opts.TTL == 0 {
		opts.TTL = certificate.DefaultTTL
	}
	opts.GitHash, opts.PQC, opts.Prehash = body.GitHash, opts.PQC || body.PQC, body.Prehash
	if len(body.Metadata) > 0 {
		// The server's own pairs win, so a caller cannot sign others in their place.
		maps.Copy(body.Metadata, opts.Metadata)
		opts.Metadata = body.Metadata
	}
	if len(body.Metrics) > 0 && body.Metrics.Kind() != 'n' {
		if opts.Metrics, err = certificate.ParseMetrics(body.Metrics); err != nil {
			return err
		}
	}
	if err := c.hold(c.load.certifying.enter(c.ctx)); err != nil {
		return err
	}
	issued, err := c.host.Certify(c.ctx, opts)
	if err != nil {
		return err
	}
	return reply(c, struct {
		Status   string         `json:"status"`
		RunID    string         `json:"run_id"`
		Manifest jsontext.Value `json:"manifest"`
	}{"certified", issued.RunID, manifestOf(issued)})
}
