// Package vc has what the reader of certificates, package certificate, shares with
// their writer, package runs: the members, the limits and the signed message. The
// reader's package comment is the specification.
package vc

import (
	"crypto/sha3"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

// The format's limits and fixed values.
const (
	MaxSignatures = 64
	MaxEvidence   = 250_000

	Version          = "3.0.0"
	ExtensionVersion = 1
	HashAlgorithm    = "sha3_256"
	ChainMember      = "provenance_chain"
	// PassMark is the lowest passing score, and the floor of a vital dimension.
	PassMark = 0.5

	// Prehashed labels an Ed25519 signature of PrehashDomain and a hash of the signed bytes.
	Prehashed     = "ED25519-SHAKE256"
	PrehashDomain = "sealhost-vc-v1\x00"
	// PrehashSize and PostQuantumHashSize are those of what is signed in place of a certificate.
	PrehashSize         = 64
	PostQuantumHashSize = 32
)

// A Manifest is the signed part of a certificate, as far as we use it.
type Manifest struct {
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

// An Extension is metadata.sealhost.
type Extension struct {
	Version   int            `json:"version"`
	Signers   []Issuer       `json:"signers"`
	AuditHead *audit.Head    `json:"audit_head,omitzero"`
	WSM       jsontext.Value `json:"wsm,omitzero"`
}

// An Issuer is a signature that the certificate was issued with.
type Issuer struct {
	Identity string `json:"identity"`
	Label    string `json:"algorithm"`
	KeyID    string `json:"key_id"`
}

// An Entry is a member of the provenance chain.
type Entry struct {
	Identity  string         `json:"identity"`
	Role      jsontext.Value `json:"role"`
	Timestamp jsontext.Value `json:"timestamp"`
	Label     string         `json:"algorithm"`
	KeyID     jsontext.Value `json:"key_id"`
	Signature string         `json:"signature"`
}

// KeyAlgorithm returns what a signature's label implies of the key.
func KeyAlgorithm(label string) interceptor.Algorithm {
	if strings.EqualFold(label, Prehashed) {
		return interceptor.Ed25519
	}
	if known, err := interceptor.ParseAlgorithm(label); err == nil {
		return known
	}
	return interceptor.Algorithm(label)
}

// PostQuantum reports whether a is ML-DSA.
func PostQuantum(a interceptor.Algorithm) bool {
	return a == interceptor.MLDSA65 || a == interceptor.MLDSA87
}

// Message returns what a key signs under a label.
func Message(label string, signed []byte) []byte {
	switch {
	case strings.EqualFold(label, Prehashed):
		return append([]byte(PrehashDomain), sha3.SumSHAKE256(signed, PrehashSize)...)
	case PostQuantum(KeyAlgorithm(label)):
		return sha3.SumSHAKE256(signed, PostQuantumHashSize)
	}
	return signed
}
