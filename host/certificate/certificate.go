package certificate

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/certificate/internal/pyjson"
	"github.com/sealhost/sealhost/host/internal/text"
)

// MaxSize is the size in bytes of the largest certificate.
const MaxSize = 64 << 20

// DefaultTTL is the usual life of a certificate, in days.
const DefaultTTL = 90

const (
	maxSignatures = 64
	maxEvidence   = 250_000

	formatVersion    = "3.0.0"
	extensionVersion = 1
	hashAlgorithm    = "sha3_256"
	chainMember      = "provenance_chain"
	timeLayout       = "2006-01-02T15:04:05.000-07:00"
)

// A Certificate is a parsed certificate, which says nothing of whether it is
// authentic. Its fields are for reading.
type Certificate struct {
	// Raw is the certificate as it is stored.
	Raw []byte

	RunID string
	Time  time.Time
	// TraceHash and SealHash are hex. SealHash and GitHash may be empty.
	TraceHash, SealHash, GitHash string
	// Evidence maps each path of the ledger to its hash.
	Evidence map[string]string
	// Compliance, Metrics and AuditHead are nil where the certificate has none.
	Compliance *Compliance
	Metrics    *Metrics
	AuditHead  *AuditHead
	Signatures []Signature

	traceFile string
	ttl       float64
	issuers   []issuer
	signed    []byte
	chain     []jsontext.Value // the entries behind Signatures
}

// Compliance is the result of the evaluation.
type Compliance struct {
	Status    string   `json:"status"`
	Score     *float64 `json:"score"`
	PolicyRef string   `json:"policy_ref"`
}

// An AuditHead names the end of an audit chain.
type AuditHead struct {
	Origin string `json:"origin"`
	// Size is the number of lines, and Hash the hex SHA-256 of the last.
	Size int64  `json:"size"`
	Hash string `json:"hash"`
}

// manifest is the signed part of a certificate, as far as we use it.
type manifest struct {
	Version        string                    `json:"vc_version"`
	HarnessVersion jsontext.Value            `json:"harness_version"`
	Timestamp      string                    `json:"timestamp"`
	RunID          string                    `json:"run_id"`
	TraceFile      string                    `json:"trace_file"`
	TraceHash      string                    `json:"trace_hash"`
	HashAlgorithm  string                    `json:"hash_algorithm"`
	Compliance     jsontext.Value            `json:"compliance"`
	Evidence       map[string]string         `json:"evidence_ledger"`
	TTL            *float64                  `json:"governance_ttl"`
	Metadata       map[string]jsontext.Value `json:"metadata"`
	Fingerprint    jsontext.Value            `json:"behavioral_fingerprint_id"`
}

// extension is metadata.sealhost.
type extension struct {
	Version   int            `json:"version"`
	Signers   []issuer       `json:"signers"`
	AuditHead *AuditHead     `json:"audit_head,omitzero"`
	WSM       jsontext.Value `json:"wsm,omitzero"`
}

// An issuer is a signature that the certificate was issued with.
type issuer struct {
	Identity string `json:"identity"`
	Label    string `json:"algorithm"`
	KeyID    string `json:"key_id"`
}

func (i issuer) made(s Signature) bool {
	return i.Identity == s.Identity && strings.EqualFold(i.Label, s.Label)
}

// entry is a member of the provenance chain.
type entry struct {
	Identity  string         `json:"identity"`
	Role      jsontext.Value `json:"role"`
	Timestamp jsontext.Value `json:"timestamp"`
	Label     string         `json:"algorithm"`
	KeyID     jsontext.Value `json:"key_id"`
	Signature string         `json:"signature"`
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

func (c *Certificate) parse() error {
	if len(c.Raw) > MaxSize {
		return errors.New("it is larger than the limit of 64 MiB")
	}
	decoded, err := text.Decode(c.Raw)
	if err != nil {
		return err
	}
	if c.signed, err = pyjson.Format(decoded, chainMember); err != nil {
		return err
	}
	// All but the chain is read from the signed bytes, so that what is judged
	// cannot differ from what is verified.
	var m manifest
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

func (c *Certificate) readManifest(m *manifest) (err error) {
	switch {
	case !strings.HasPrefix(m.Version, "3."):
		return fmt.Errorf("vc_version is %q, and only version 3 is supported", printableName(m.Version))
	case m.HashAlgorithm != "" && !strings.EqualFold(m.HashAlgorithm, hashAlgorithm):
		return fmt.Errorf("hash_algorithm is %q, and only %s is supported", printableName(m.HashAlgorithm), hashAlgorithm)
	case m.RunID == "" || m.TraceFile == "":
		return errors.New("run_id or trace_file is missing")
	case !isHash(m.TraceHash):
		return errors.New("trace_hash is not 64 hex digits")
	case len(m.Evidence) > maxEvidence:
		return errors.New("evidence_ledger has more than the limit of 250,000 files")
	}
	c.RunID, c.traceFile, c.TraceHash, c.Evidence = m.RunID, m.TraceFile, m.TraceHash, m.Evidence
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
	if m.Timestamp == "" {
		m.Timestamp = stringOf(m.Metadata["timestamp"])
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		c.Time, err = time.Parse(layout, m.Timestamp)
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("timestamp %q is not an RFC 3339 time with a zone", printableName(m.Timestamp))
}

func (c *Certificate) readMetadata(metadata map[string]jsontext.Value) (err error) {
	c.GitHash = stringOf(metadata["git_hash"])
	if value, ok := metadata["seal_hash"]; ok {
		c.SealHash = stringOf(value)
		if !isHash(c.SealHash) {
			return errors.New("metadata.seal_hash is not 64 hex digits")
		}
	}
	value, ok := metadata["sealhost"]
	if !ok {
		return nil
	}
	var ext extension
	err = json.Unmarshal(value, &ext)
	switch {
	case err != nil:
		return fmt.Errorf("in metadata.sealhost, %s", describeJSONError(err))
	case ext.Version != extensionVersion:
		return fmt.Errorf("metadata.sealhost has version %d, and this release reads only %d", ext.Version, extensionVersion)
	case len(ext.Signers) > maxSignatures:
		return fmt.Errorf("it names more than the limit of %d signers", maxSignatures)
	}
	c.issuers, c.AuditHead = ext.Signers, ext.AuditHead
	if ext.WSM != nil {
		c.Metrics, err = ParseMetrics(ext.WSM)
	}
	return err
}

func (c *Certificate) readChain(text []byte) error {
	var doc struct {
		Chain jsontext.Value `json:"provenance_chain"`
	}
	if err := json.Unmarshal(text, &doc); err != nil || doc.Chain == nil || doc.Chain.Kind() == 'n' {
		return err
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(doc.Chain))
	if token, err := dec.ReadToken(); err != nil || token.Kind() != '[' {
		return errors.New(chainMember + " is not a list")
	}
	for dec.PeekKind() != ']' {
		if len(c.chain) == maxSignatures {
			return fmt.Errorf("it has more than the limit of %d signatures", maxSignatures)
		}
		value, err := dec.ReadValue()
		if err != nil {
			return err
		}
		var e entry
		if err := json.Unmarshal(value, &e); err != nil {
			return fmt.Errorf("in signature %d, %s", len(c.chain)+1, describeJSONError(err))
		}
		if e.Identity == "" {
			return fmt.Errorf("signature %d has no identity", len(c.chain)+1)
		}
		c.chain = append(c.chain, value.Clone())
		c.Signatures = append(c.Signatures, newSignature(e.Identity, e.Label, stringOf(e.KeyID), e.Signature))
	}
	return nil
}

// assemble joins signed bytes and signatures into the text of a certificate.
func assemble(signed []byte, chain []jsontext.Value) ([]byte, error) {
	list, err := pythonJSON(chain)
	if err != nil {
		return nil, err
	}
	text := slices.Concat[jsontext.Value](signed[:len(signed)-1], []byte(`, "`+chainMember+`": `), list, []byte("}"))
	err = text.Indent(jsontext.WithIndent("    "))
	return append(text, '\n'), err
}

// pythonJSON returns v in Python's form.
func pythonJSON(v any) (jsontext.Value, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return pyjson.Format(text)
}

// stringOf returns the string in value, or "" if it holds anything else.
func stringOf(value jsontext.Value) string {
	var s string
	if json.Unmarshal(value, &s) != nil {
		return ""
	}
	return s
}

// quote returns s, which is valid UTF-8, as JSON.
func quote(s string) jsontext.Value {
	value, _ := jsontext.AppendQuote(nil, s)
	return value
}

func isHash(s string) bool {
	_, err := hex.DecodeString(s)
	return len(s) == 64 && err == nil
}

// describeJSONError words a JSON error without the names of Go types and packages.
func describeJSONError(err error) string {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(e.Err, jsontext.ErrDuplicateName) {
			return "the member " + printableName(string(e.JSONPointer)) + " appears twice"
		}
		return fmt.Sprintf("bad JSON at byte %d: %s", e.ByteOffset, printableName(e.Err.Error()))
	}
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		if e.JSONPointer == "" {
			return "the value is not a JSON object"
		}
		return "the member " + printableName(string(e.JSONPointer)) + " has a value of the wrong type or range"
	}
	return printableLine(err.Error())
}
