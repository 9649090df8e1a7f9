package server

import (
	"bytes"
	"cmp"
	"maps"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/interceptor"
)

const maxPage = 1000

func listCertificates(c *call) error {
	limit, err := c.intParam("limit", 100, maxPage)
	if err != nil {
		return err
	}
	ids, next, err := c.host.Certificates().ListFunc(c.query.Get("after"), max(int(limit), 1), c.maySee)
	if err != nil {
		return public(err, "folder of runs")
	}
	page := api.CertificatePage{Next: next}
	for _, id := range ids {
		page.Certificates = append(page.Certificates, api.Run{RunID: id})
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
	verdict := api.Verdict{
		RunID: report.RunID, Verified: report.OK, Timestamp: report.At, Method: "sealhost gate",
		Manifest: manifestOf(report.Certificate),
	}
	for _, reason := range report.Reasons {
		verdict.Reasons = append(verdict.Reasons, string(reason))
	}
	return reply(c, verdict)
}

// manifestOf is null for a certificate that only Python takes for JSON.
func manifestOf(c *certificate.Certificate) jsontext.Value {
	if c != nil {
		if decoded := jsontext.Value(interceptor.DecodeText(c.Raw)); decoded.IsValid(jsontext.AllowInvalidUTF8(true)) {
			return decoded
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

func toCertify(c *call) (*api.SignRequest, error) {
	body, err := decode[api.CertifyRequest](c)
	if err != nil {
		return nil, err
	}
	return certificateOf(body), nil
}

func certificateOf(body *api.CertifyRequest) *api.SignRequest {
	return &api.SignRequest{
		Identity: cmp.Or(body.Identity, api.DefaultIdentity), Purpose: interceptor.Certificate, Subject: body.RunID,
	}
}

func certify(c *call) error {
	body, err := decode[api.CertifyRequest](c)
	if err != nil {
		return err
	}
	req := certificateOf(body)
	if err := c.use(req); err != nil {
		return err
	}
	opts := c.opts.Certify
	opts.MayReplace = func(signers []string) error {
		err := c.caller.PermitFor(api.ActionCertify, signers...)
		if err != nil {
			err = interceptor.Errorf(interceptor.Denied, "the run has another signer's certificate: %v", err).
				WithHint("give your run an ID of its own")
		}
		return c.refuse(api.ActionCertify, req, err)
	}
	opts.RunID, opts.Identities, opts.Status, opts.Score = body.RunID, []string{req.Identity}, body.Status, body.Score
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
	issued, err := c.host.Certify(c.ctx, c.host, opts)
	if err != nil {
		return err
	}
	return reply(c, api.Certified{Status: "certified", RunID: issued.RunID, Manifest: manifestOf(issued)})
}
