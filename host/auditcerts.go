package host

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
)

// A wantedSignature is one that a certificate was issued with, and that the
// chain has not shown yet.
type wantedSignature struct {
	runID, identity string
	bytes           []byte
	foreign         string // the origin that its certificate names, if not ours
}

// certificates makes a witness of each authentic certificate.
func (a *auditor) certificates(ctx context.Context, origins, allowed []string) error {
	store, headless := a.Host.Certificates(), 0
	for after := ""; ; {
		ids, next, err := store.List(after, 1000)
		if err != nil {
			return err
		}
		for _, id := range ids {
			c, signers, err := a.authentic(ctx, store, id)
			switch {
			case err != nil:
				return err
			case c == nil:
			case c.AuditHead == nil:
				headless++
			case !slices.Contains(allowed, c.AuditHead.Origin):
				a.witness(c, signers, slices.Contains(origins, c.AuditHead.Origin))
			}
		}
		if after = next; next == "" {
			break
		}
	}
	if headless > 0 {
		a.warn("%d certificate(s) name no audit head, as those that AgentV issues do not, and were not checked", headless)
	}
	return nil
}

// authentic returns the run's certificate if an issuer's signature on it is
// good. One is enough: nobody can void a witness by adding a bad one.
func (a *auditor) authentic(ctx context.Context, store certificate.Store, id string) (*certificate.Certificate, []certificate.SignerResult, error) {
	data, err := store.Read(id)
	var c *certificate.Certificate
	if err == nil {
		c, err = certificate.Parse(data)
	}
	if err != nil {
		a.warn("the certificate of %q is no witness: %v", id, err)
		return nil, nil, nil
	}
	report, err := c.Authenticate(ctx, runVerifier{a.Host}, c.Time)
	if err != nil {
		return nil, nil, err
	}
	if !slices.ContainsFunc(report.Signers, func(s certificate.SignerResult) bool {
		return s.Status == certificate.Passed && (s.Issuer || c.AuditHead == nil)
	}) {
		a.warn("the certificate of %q is no witness: it is not authentic %v", id, report.Reasons)
		return nil, nil, nil
	}
	return c, report.Signers, nil
}

func (a *auditor) witness(c *certificate.Certificate, signers []certificate.SignerResult, ours bool) {
	a.AuditReport.Certificates++
	head, foreign := audit.Head(*c.AuditHead), c.AuditHead.Origin
	if ours {
		foreign = ""
		a.witnesses[head.Origin] = append(a.witnesses[head.Origin], audit.Witness{Source: fmt.Sprintf("the certificate of %q", c.RunID), Head: head})
	}
	for i, s := range signers {
		if s.Issuer && s.Status == certificate.Passed {
			a.wanted[hex.EncodeToString(c.Signatures[i].Bytes)] = wantedSignature{c.RunID, s.Identity, c.Signatures[i].Bytes, foreign}
		}
	}
}

// visit returns what crosses off the wanted signatures, or nil if none is.
func (a *auditor) visit() func([]byte) {
	if len(a.wanted) == 0 {
		return nil
	}
	// An entry's members are sorted, so its own signature is the last.
	member := []byte(`"signature":"`)
	return func(line []byte) {
		i := bytes.LastIndex(line, member)
		if i < 0 {
			return
		}
		text, _, _ := bytes.Cut(line[i+len(member):], []byte(`"`))
		if w, ok := a.wanted[string(text)]; ok && certifies(line, w.runID, w.bytes) != nil {
			delete(a.wanted, string(text))
		}
	}
}

// uncovered reports the signatures that no entry showed.
func (a *auditor) uncovered() {
	var faults []string
	for w := range maps.Values(a.wanted) {
		fault := fmt.Sprintf("the certificate of %q is uncovered: the signature of %s is not in the chain", w.runID, w.identity)
		if w.foreign != "" {
			fault += fmt.Sprintf("; it names the origin %.80q, which --allow-origin would excuse", w.foreign)
		}
		faults = append(faults, fault)
	}
	slices.Sort(faults)
	a.Faults = append(a.Faults, faults...)
}
