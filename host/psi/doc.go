// Package psi implements receipts for the actions of software agents, after
// draft-singh-psi-agent-01. A receipt shows that a record existed unchanged at
// a time. It does not show that the action was right, safe or allowed.
//
// Hex is written in lower case and read in either. "Canonical" is RFC 8785.
//
// # Records
//
// A record is a JSON object with the strings event and name, and with result or
// outputs. It may have any other member, such as args. Its digest is the SHA-256
// of its canonical form, written sha256:HEX.
//
// salt is a string of 128 bits or more: 32 hex digits, or 16 bytes of any other
// text. prev is the digest of the record before it in the run, with or without
// the prefix. The first record has none, or null, or 64 zeros. A receipt for a
// chained record therefore covers all the records before it.
//
// Whatever would give two records one digest is refused: a duplicate member, a
// lone surrogate, invalid UTF-8, a number beyond a double's range, and an integer
// whose canonical form is another integer. A decimal whose canonical form is
// another number is not sealed as it stands, but a receipt that has one verifies.
// A record has at most 16 MiB and 1,000 levels.
//
// # What a recorder adds
//
// The member "@sealhost" is the recorder's. A [Chain] takes no record that comes
// with it, so event and name alone never make a marker or a closing record.
//
//	"@sealhost": {"decimals": {POINTER: TEXT}}
//
// has the text of each decimal whose canonical form is another number, under its
// RFC 6901 pointer. The record itself has the rounded number there.
//
//	{"event": "marker", "name": SOURCE, "result": {"text": TEXT},
//	 "@sealhost": {"kind": "marker", "reason": WHY, "continues": true}}
//
// holds input that was no valid record, less its newline. Bytes that are not
// UTF-8 are under "base64" in the place of "text". A marker holds at most 2 MiB;
// with continues, the next marker of that name has more of the same input.
//
//	{"event": "run_closed", "name": "recorder", "result": WHY,
//	 "@sealhost": {"kind": "closing"}}
//
// is a closing record. A run is closed if it is chained, and its last record is
// one of these and is sealed. A run that was resumed has others before that.
//
// # Receipts
//
//	schema           "PSI-SEAL/1.0.0"
//	receipt_id       what the issuer finds the proof by
//	decision_hash    the digest, in bare hex
//	sequence_number  its place in the issuer's ledger; it rises strictly
//	prev_hash        the decision_hash before it there; 64 zeros at first
//	merkle_profile   "RFC6962-SHA256"
//	merkle_root      the root of the window that ends with this digest
//	issued_at        RFC 3339, in UTC
//	key_id           a key of the trust anchor
//	signature        Ed25519, in hex, over the canonical receipt without it
//
// Every other member is signed too. Three are sealhost's: ledger_id tells apart
// issuers that share a key, and a hybrid receipt has pq_key_id and pq_signature,
// which is ML-DSA-65 (pure, empty context) over the canonical receipt without
// both signatures. Ed25519 signs last, so stripping them shows.
//
// # Inclusion
//
// The leaves are the 32-byte digests in ledger order, hashed as in RFC 9162. A
// window has at most 256 of them, and ends with the receipt's own. sealhost
// starts one at every 256th leaf, and verifies any. A proof has leaf, leaf_index,
// tree_size, audit_path (from the bottom up), root and root_matches_receipt. The
// path must lead to the receipt's root; the last two members prove nothing.
//
// A receipts file has one {"receipt": ..., "proof": ...} a line.
//
// # Trust anchor
//
//	{"spec": "PSI-TRUST-ANCHOR-v1", "issuer": NAME, "active_key_id": ID, "keys": [
//	  {"key_id": ID, "algorithm": "Ed25519", "public_key": HEX,
//	   "valid_from": TIME, "valid_until": TIME, "status": "active"}]}
//
// algorithm may also be ML-DSA-65, and public_key is the raw key. A key vouches
// for receipts issued from valid_from to valid_until, which only a retired key
// must have. A key of any status but active or retired vouches for nothing.
package psi
