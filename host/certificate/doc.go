// Package certificate reads and judges Verification Certificates, version 3:
// signed statements of what an evaluation run's folder held. The format and the
// folder layout are AgentV's. Keys stay behind a [Verifier], and files behind a [Run].
//
// # Files
//
//	<runs>/<id>/run.jsonl                 the trace
//	<runs>/<id>/run_manifest.json         the certificate
//	<runs>/<id>/...                       the evidence: all other regular files
//	<reports>/certificates/<id>_vc.json   a copy of the certificate
//
// Files named .DS_Store or Thumbs.db are not evidence. A symbolic link to a file
// in the run is; no link is followed out of the run.
//
// # The certificate
//
// It is a JSON object of at most 64 MiB. Hashes are SHA3-256 of the bytes on
// disk. Hex is written in lower case and read in either.
//
//	vc_version                 "3.0.0"
//	harness_version            the issuing program's version
//	timestamp                  RFC 3339; +0000 is read as well as +00:00
//	run_id                     the name of the run's folder
//	trace_file, trace_hash     "run.jsonl" and its hash
//	hash_algorithm             "sha3_256"
//	compliance                 status (pass, warning, fail, error), policy_ref, and any score
//	evidence_ledger            path, with slashes, to hash; at most 250,000
//	governance_ttl             days
//	behavioral_fingerprint_id  free text
//	metadata                   seal_hash, timestamp, git_hash, the user's members, and
//	metadata.sealhost          version (1), signers, audit_head, wsm
//	provenance_chain           the signatures; at most 64
//
// A reader needs only vc_version, run_id, trace_file, trace_hash and a time,
// which may stand in metadata.timestamp alone. A missing TTL is 90 days. The
// certificate is expired when its age in whole days is above the TTL, and not
// yet valid while it is dated more than five minutes ahead.
//
// Each of metadata.sealhost.signers has the identity, algorithm and key_id of a
// signature that must be present, so that none can be stripped. The audit_head
// has the origin, size and last hash of the audit chain before signing. The wsm
// has the seven scores of [Metrics].
//
// # Signatures
//
// The signed bytes are the certificate without provenance_chain, unknown
// members included, as Python's json.dumps(m, sort_keys=True) prints it. A
// duplicate member, a lone surrogate, NaN or an infinite number is malformed.
// The algorithm of a signature decides the message that its key signed:
//
//	ML-DSA-65, ML-DSA-87  the 32-byte SHAKE-256 of the signed bytes
//	ED25519-SHAKE256      "sealhost-vc-v1", a zero byte, their 64-byte SHAKE-256
//	any other             the signed bytes
//
// An entry of provenance_chain has identity, algorithm, signature (hex; under
// ML-DSA base64 is read too), role, timestamp and key_id. Nothing signs an
// entry: the first three are a claim for the [Verifier] to judge, and no verdict
// rests on the others. Every signature that is present must verify.
//
// # The seal
//
// Certifying appends one line to the trace, after a newline if the trace lacks
// its last one:
//
//	{"event": "verification_certificate_issued", "timestamp": ..., "identity": ...,
//	 "vc_version": ..., "seal_hash": ...}
//
// The seal_hash covers every byte before that object, and trace_hash the whole
// file with it. AgentV adds no newline first, so a seal is any such flat object
// that ends a line. Where metadata.seal_hash is present, it must be that of the
// trace's last seal.
package certificate
