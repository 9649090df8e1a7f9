package auditor

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/record/chain"
)

// Runs are where certificates are kept.
type Runs interface {
	List(after string, limit int) (ids []string, next string, err error)
	Read(runID string) ([]byte, error)
}

// A wantedSignature is one that a certificate was issued with, and that the
// chain has not shown yet.
type wantedSignature struct {
	runID, identity string
	bytes           []byte
	origin          string // the one that its certificate names
}

// addCertificates makes a sighting of each authentic certificate.
func (r *run) addCertificates(ctx context.Context, allowed []string) error {
	headless := 0
	for after := ""; ; {
		ids, next, err := r.auditor.Runs.List(after, 1000)
		if err != nil {
			return err
		}
		for _, id := range ids {
			c, signers, err := r.authentic(ctx, id)
			switch {
			case err != nil:
				return err
			case c == nil:
			case c.AuditHead == nil:
				headless++
			case !slices.Contains(allowed, c.AuditHead.Origin):
				r.addCertificate(c, signers)
			}
		}
		if next == "" {
			break
		}
		after = next
	}
	if headless > 0 {
		r.warn("%d certificate(s) name no audit head, as those that AgentV issues do not, and were not checked",
			headless)
	}
	return nil
}

// authentic returns the run's certificate if an issuer's signature on it is
// good. One is enough: nobody can void a sighting by adding a bad one.
func (r *run) authentic(ctx context.Context, id string) (*certificate.Certificate, []certificate.SignerResult, error) {
	data, err := r.auditor.Runs.Read(id)
	var c *certificate.Certificate
	if err == nil {
		c, err = certificate.Parse(data)
	}
	if err != nil {
		r.warn("the certificate of %q vouches for nothing: %v", id, err)
		return nil, nil, nil
	}
	report, err := c.Authenticate(ctx, r.auditor.Verifier, c.Time)
	if err != nil {
		return nil, nil, err
	}
	if !slices.ContainsFunc(report.Signers, func(s certificate.SignerResult) bool {
		return s.Status == certificate.Passed && (s.Issuer || c.AuditHead == nil)
	}) {
		r.warn("the certificate of %q vouches for nothing: it is not authentic %v", id, report.Reasons)
		return nil, nil, nil
	}
	return c, report.Signers, nil
}

func (r *run) addCertificate(c *certificate.Certificate, signers []certificate.SignerResult) {
	r.report.Certificates++
	head := *c.AuditHead
	sighting := chain.Sighting{Source: fmt.Sprintf("the certificate of %q", c.RunID), Head: head}
	r.certified[head.Origin] = append(r.certified[head.Origin], sighting)
	for i, s := range signers {
		if s.Issuer && s.Status == certificate.Passed {
			r.wanted[audit.HashSignature(c.Signatures[i].Bytes)] = wantedSignature{
				c.RunID, s.Identity, c.Signatures[i].Bytes, head.Origin,
			}
		}
	}
}

var certificateMember = []byte(`"purpose":"certificate"`)

// crossOff takes the signature that a line records off the wanted list.
func (r *run) crossOff(line []byte) {
	if len(r.wanted) == 0 || !bytes.Contains(line, certificateMember) {
		return
	}
	e, err := audit.ParseEntry(line)
	if err != nil {
		return
	}
	if w, ok := r.wanted[e.SignatureHash()]; ok && notary.Certifies(line, w.runID, w.bytes) != nil {
		delete(r.wanted, e.SignatureHash())
	}
}

// reportUncovered reports the signatures that no entry showed.
func (r *run) reportUncovered() {
	var faults []string
	unchecked := 0
	for _, w := range r.wanted {
		if r.before(w.origin) {
			unchecked++
			continue
		}
		fault := fmt.Sprintf("the certificate of %q is uncovered: the signature of %s is not in the chain",
			w.runID, w.identity)
		if r.parts.Index(w.origin) < 0 {
			fault += fmt.Sprintf("; it names the origin %.80q, which --allow-origin would excuse", w.origin)
		}
		faults = append(faults, fault)
	}
	if unchecked > 0 {
		r.warn("%d signature(s) of certificates belong to chains that were not read, and were not checked", unchecked)
	}
	slices.Sort(faults)
	r.report.Faults = append(r.report.Faults, faults...)
}
