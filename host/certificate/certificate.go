package certificate

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/evidence/vc/pyjson"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// MaxSize is the size in bytes of the largest certificate.
const MaxSize = 64 << 20

// DefaultTTL is the usual life of a certificate, in days.
const DefaultTTL = 90

// A Certificate is a parsed certificate, which says nothing of whether it is
// authentic. Its fields are for reading.
type Certificate struct {
	// Raw is the certificate as it is stored.
	Raw []byte

	RunID string
	Time  time.Time
	// TraceFile is the name that the certificate gives its trace.
	TraceFile string
	// TraceHash and SealHash are hex. SealHash and GitHash may be empty.
	TraceHash, SealHash, GitHash string
	// Evidence maps each path of the ledger to its hash.
	Evidence map[string]string
	// Compliance, Metrics and AuditHead are nil where the certificate has none.
	Compliance *Compliance
	Metrics    *Metrics
	AuditHead  *audit.Head
	Signatures []Signature

	ttl     float64
	issuers []vc.Issuer
	signed  []byte
}

// Compliance is the result of the evaluation.
type Compliance struct {
	Status    string   `json:"status"`
	Score     *float64 `json:"score"`
	PolicyRef string   `json:"policy_ref"`
}

// Parse reads a certificate. Its error is a [*Failure] with the reason
// [Malformed].
func Parse(data []byte) (*Certificate, error) {
	c := &Certificate{Raw: data}
	if err := c.parse(); err != nil {
		return nil, failf(Malformed, "not a valid certificate: %s", describeJSONError(err))
	}
	return c, nil
}

func (c *Certificate) parse() (err error) {
	if len(c.Raw) > MaxSize {
		return errors.New("it is larger than the limit of 64 MiB")
	}
	decoded := interceptor.DecodeText(c.Raw)
	if c.signed, err = pyjson.Format(decoded, vc.ChainMember); err != nil {
		return err
	}
	// All but the chain is read from the signed bytes, so that what is judged
	// cannot differ from what is verified.
	var m vc.Manifest
	if err := json.Unmarshal(c.signed, &m); err != nil {
		return err
	}
	if err := c.readManifest(&m); err != nil {
		return err
	}
	if err := c.readMetadata(m.Metadata); err != nil {
		return err
	}
	return c.readChain(decoded)
}

func (c *Certificate) readManifest(m *vc.Manifest) (err error) {
	switch {
	case !strings.HasPrefix(m.Version, "3."):
		return fmt.Errorf("vc_version is %q, and only version 3 is supported", text.Name(m.Version))
	case m.HashAlgorithm != "" && !strings.EqualFold(m.HashAlgorithm, vc.HashAlgorithm):
		return fmt.Errorf("hash_algorithm is %q, and only %s is supported",
			text.Name(m.HashAlgorithm), vc.HashAlgorithm)
	case m.RunID == "" || m.TraceFile == "":
		return errors.New("run_id or trace_file is missing")
	case !isHash(m.TraceHash):
		return errors.New("trace_hash is not 64 hex digits")
	case len(m.Evidence) > vc.MaxEvidence:
		return errors.New("evidence_ledger has more than the limit of 250,000 files")
	}
	c.RunID, c.TraceFile, c.TraceHash, c.Evidence = m.RunID, m.TraceFile, m.TraceHash, m.Evidence
	c.ttl = DefaultTTL
	if m.TTL != nil {
		c.ttl = *m.TTL
	}
	if m.Compliance != nil { // null is a result without a status, not an absent one
		c.Compliance = new(Compliance)
		if err := json.Unmarshal(m.Compliance, c.Compliance); err != nil {
			return fmt.Errorf("in compliance, %s", describeJSONError(err))
		}
	}
	written := cmp.Or(m.Timestamp, text.StringOf(m.Metadata["timestamp"]))
	if c.Time, err = text.ParseTime(written); err != nil {
		return fmt.Errorf("timestamp %q is not an RFC 3339 time with a zone", text.Name(written))
	}
	return nil
}

func (c *Certificate) readMetadata(metadata map[string]jsontext.Value) (err error) {
	c.GitHash = text.StringOf(metadata["git_hash"])
	if value, ok := metadata["seal_hash"]; ok {
		c.SealHash = text.StringOf(value)
		if !isHash(c.SealHash) {
			return errors.New("metadata.seal_hash is not 64 hex digits")
		}
	}
	value, ok := metadata["sealhost"]
	if !ok {
		return nil
	}
	var ext vc.Extension
	err = json.Unmarshal(value, &ext)
	switch {
	case err != nil:
		return fmt.Errorf("in metadata.sealhost, %s", describeJSONError(err))
	case ext.Version != vc.ExtensionVersion:
		return fmt.Errorf("metadata.sealhost has version %d, and this release reads only %d",
			ext.Version, vc.ExtensionVersion)
	case len(ext.Signers) > vc.MaxSignatures:
		return fmt.Errorf("it names more than the limit of %d signers", vc.MaxSignatures)
	}
	c.issuers, c.AuditHead = ext.Signers, ext.AuditHead
	if ext.WSM != nil {
		c.Metrics, err = ParseMetrics(ext.WSM)
	}
	return err
}

func (c *Certificate) readChain(data []byte) error {
	var doc struct {
		Chain jsontext.Value `json:"provenance_chain"`
	}
	if err := json.Unmarshal(data, &doc); err != nil || doc.Chain == nil || doc.Chain.Kind() == 'n' {
		return err
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(doc.Chain))
	if token, err := dec.ReadToken(); err != nil || token.Kind() != '[' {
		return errors.New(vc.ChainMember + " is not a list")
	}
	for dec.PeekKind() != ']' {
		if len(c.Signatures) == vc.MaxSignatures {
			return fmt.Errorf("it has more than the limit of %d signatures", vc.MaxSignatures)
		}
		value, err := dec.ReadValue()
		if err != nil {
			return err
		}
		var e vc.Entry
		if err := json.Unmarshal(value, &e); err != nil {
			return fmt.Errorf("in signature %d, %s", len(c.Signatures)+1, describeJSONError(err))
		}
		if e.Identity == "" {
			return fmt.Errorf("signature %d has no identity", len(c.Signatures)+1)
		}
		c.Signatures = append(c.Signatures, newSignature(e.Identity, e.Label, text.StringOf(e.KeyID), e.Signature))
	}
	return nil
}

func isHash(s string) bool {
	_, err := hex.DecodeString(s)
	return len(s) == 64 && err == nil
}

// describeJSONError words a JSON error without the names of Go types and packages.
func describeJSONError(err error) string {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(e.Err, jsontext.ErrDuplicateName) {
			return "the member " + text.Name(string(e.JSONPointer)) + " appears twice"
		}
		return fmt.Sprintf("bad JSON at byte %d: %s", e.ByteOffset, text.Name(e.Err.Error()))
	}
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		if e.JSONPointer == "" {
			return "the value is not a JSON object"
		}
		return "the member " + text.Name(string(e.JSONPointer)) + " has a value of the wrong type or range"
	}
	return printableLine(err.Error())
}
