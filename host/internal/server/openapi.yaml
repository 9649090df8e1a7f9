openapi: 3.1.0
info:
  title: sealhost
  version: "1"
  description: >-
    The first five routes also answer under /api, where AgentV serves them. Members are only ever added to answers.
    An unknown member in a request is an error.
servers:
  - url: http://127.0.0.1:8470
paths:
  /v1/certificates:
    get:
      operationId: listCertificates
      summary: List the runs that have a certificate
      description: A known caller gets all of them, and anybody else the public ones, or 401 if none can be.
      security: [{}, {bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: after, in: query, description: The next of the page before, schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 100}}
      responses:
        "200":
          description: One page, in the order of run IDs
          content:
            application/json: {schema: {$ref: "#/components/schemas/CertificatePage"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/certificates/{run_id}:
    get:
      operationId: getCertificate
      summary: Get a certificate
      description: Needs a known caller, unless the run is public.
      security: [{}, {bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: run_id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The certificate, as it is stored
          content:
            application/json: {schema: {$ref: "#/components/schemas/Certificate"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/verify/{run_id}:
    get:
      operationId: verifyRun
      summary: Run the gate, with the server's standing policy
      description: Needs a known caller, unless the run is public. It names no file that the certificate does not list.
      security: [{}, {bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: run_id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The verdict, as a page if Accept has text/html
          content:
            application/json: {schema: {$ref: "#/components/schemas/Verdict"}}
            text/html: {schema: {type: string}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/identity/{id}/public_key:
    get:
      operationId: getPublicKey
      summary: Get an identity's active key
      security: []
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The key
          content:
            application/json: {schema: {$ref: "#/components/schemas/PublicKey"}}
        "400": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/identity/{id}/jwks.json:
    get:
      operationId: getKeySet
      summary: Get the keys that verify an identity's JWTs
      description: >-
        The active key and the retired ones, newest first. Revoked keys, ML-DSA keys and those without the usage blob
        are left out, so the set may be empty.
      security: []
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: A JWK Set (RFC 7517)
          content:
            application/json: {schema: {$ref: "#/components/schemas/KeySet"}}
        "400": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/identity/{id}/keys:
    get:
      operationId: getKeyring
      summary: Get every key that an identity has had
      description: For any known caller.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: Every key that an identity has had
          content:
            application/json: {schema: {$ref: "#/components/schemas/Keyring"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/keys:
    get:
      operationId: listKeys
      summary: List the keys of the caller's identities
      description: For any known caller. Retired and revoked keys are listed too.
      security: [{bearer: []}, {clientCertificate: []}]
      responses:
        "200":
          description: The keys of the caller's identities
          content:
            application/json: {schema: {$ref: "#/components/schemas/KeyList"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "502": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
    post:
      operationId: changeKey
      summary: Generate, pin, rotate or revoke a key, or give it an X.509 chain or an OpenPGP certificate
      description: >-
        Needs the action admin, and each identity that has the key. Under an approval rule the answer is 403 with
        approval_id, and the same request succeeds once after the quorum. Do not repeat a rotation that got no answer.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/KeyChange"}}
      responses:
        "200":
          description: The key as it is now
          content:
            application/json: {schema: {$ref: "#/components/schemas/Key"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/keys/statement:
    post:
      operationId: stateKeys
      summary: Have the notary sign how some keys stand now
      description: >-
        For any known caller. The statement is JSON with question (the request), keyrings (of the identities that the
        server has) and revoked (those of key_ids that are). The signature is over the two lines
        "sealhost key statement v1" and "sha256:" with the statement's hex SHA-256, each ended by a newline.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [nonce]
              properties:
                nonce: {type: string, description: Fresh and random; 16 to 128 bytes}
                identities: {type: array, description: "Sorted, without repeats; at most 10,000", items: {type: string}}
                key_ids: {type: array, description: Likewise; in lower case, items: {type: string}}
      responses:
        "200":
          description: The signed statement
          content:
            application/json:
              schema:
                type: object
                required: [statement, notary, key_id, signature, audit_seq]
                properties:
                  statement: {type: string}
                  notary: {type: string, description: The identity that signed}
                  key_id: {type: string}
                  signature: {type: string, description: In hex}
                  audit_seq: {type: integer}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/certify:
    post:
      operationId: certify
      summary: Certify a run in the server's workspace
      description: Needs the action certify, the identity, and each identity that signed a certificate which the run has.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/CertifyRequest"}}
      responses:
        "200":
          description: The certificate
          content:
            application/json: {schema: {$ref: "#/components/schemas/Certified"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/sign:
    post:
      operationId: sign
      summary: Sign a message or a digest
      description: >-
        Needs the identity, and the action sign or, for the purpose certificate, certify. The data must then be the signed
        bytes of a certificate, whose run ID becomes the subject. A digest, or the hash that --prehash or ML-DSA signs, is
        taken too, and its entry says that the subject is the caller's word.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/SignRequest"}}
      responses:
        "200":
          description: The signature, which is in the audit chain
          content:
            application/json: {schema: {$ref: "#/components/schemas/Signature"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "409": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "502": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/sign-batch:
    post:
      operationId: signBatch
      summary: Sign up to 1,024 things
      description: >-
        Each item is judged, counted and recorded as a request of /v1/sign is, and has its own status. Send those
        with 429 or 503 again. The items are signed side by side, so their entries may be in another order.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [items]
              properties:
                identity: {type: string, description: That of each item that names none}
                items: {type: array, minItems: 1, maxItems: 1024, items: {$ref: "#/components/schemas/SignRequest"}}
      responses:
        "200":
          description: An answer for each item, in their order
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  items: {type: array, description: "Each has status, and the members of a Signature or an Error", items: {type: object}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/psi/seal:
    post:
      operationId: seal
      summary: Issue a receipt for a digest
      description: Needs the action seal, and the issuer's identity.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/SealRequest"}}
      responses:
        "200":
          description: The receipt
          content:
            application/json: {schema: {$ref: "#/components/schemas/Receipt"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "502": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/psi/seal-batch:
    post:
      operationId: sealBatch
      summary: Issue receipts and proofs for several digests, in their order
      description: >-
        Needs the action seal, and the issuer's identity. Each digest counts as one request against the caller's rate.
        The answer is for the first digests, and for at least one. It leaves the rest out if the rate does not allow
        them, the server is busy, the key is slow, or sealing failed on the way. Send those again.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/SealBatchRequest"}}
      responses:
        "200":
          description: A receipt and its proof for each of the first digests
          content:
            application/json: {schema: {$ref: "#/components/schemas/SealedBatch"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "502": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/psi/proof:
    get:
      operationId: getReceiptProof
      summary: Get a receipt's inclusion proof
      security: []
      parameters:
        - {name: receipt_id, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: The proof
          content:
            application/json: {schema: {$ref: "#/components/schemas/ReceiptProof"}}
        "400": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /.well-known/apex-psi-trust-anchor.json:
    get:
      operationId: getTrustAnchor
      summary: Get the keys that sign receipts
      security: []
      responses:
        "200":
          description: The trust anchor
          content:
            application/json: {schema: {$ref: "#/components/schemas/TrustAnchor"}}
        "400": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/head:
    get:
      operationId: getHead
      summary: Get the end of the chain
      description: Needs the action certify or audit. A certificate carries it as audit_head.
      security: [{bearer: []}, {clientCertificate: []}]
      responses:
        "200":
          description: The end of the chain
          content:
            application/json: {schema: {$ref: "#/components/schemas/Head"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/checkpoint:
    get:
      operationId: getCheckpoint
      summary: Get the latest checkpoint
      security: []
      responses:
        "200":
          description: A signed C2SP note
          content:
            text/plain: {schema: {type: string}}
        "400": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/entries:
    get:
      operationId: getEntries
      summary: Read the audit chain
      description: >-
        Needs the action audit, or audit_own for the entries of the caller's identities only. Then a page may be
        short, and only an empty one is the end; go on after the seq of its last line.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: start, in: query, description: The first seq, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 100}}
      responses:
        "200":
          description: Its lines, byte for byte; none past its end
          content:
            application/jsonl: {schema: {type: string}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/log:
    get:
      operationId: getLog
      summary: Find entries, in the chain and its archives
      description: >-
        Needs the action audit, or audit_own for the entries of the caller's identities only, without warnings.
        Each parameter that is given must match. To go on with no gap, now or later, repeat the
        request with the answer's origin and from_seq. A page may be empty while there is more.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: identity, in: query, description: "A name or a pattern such as prod-*; repeatable", schema: {type: string}}
        - {name: event, in: query, schema: {type: string}}
        - {name: outcome, in: query, schema: {type: string, enum: [ok, refused, failed, pending]}}
        - {name: purpose, in: query, schema: {type: string, enum: [blob, certificate, receipt, checkpoint]}}
        - {name: subject, in: query, schema: {type: string}}
        - {name: caller, in: query, schema: {type: string}}
        - {name: approval_id, in: query, schema: {type: string}}
        - {name: key_id, in: query, description: At least its first 8 digits, schema: {type: string}}
        - {name: sha256, in: query, description: The hex digest of a signed file, schema: {type: string}}
        - {name: sha384, in: query, description: Finds it where only this digest was sent, schema: {type: string}}
        - {name: digest, in: query, description: "sha256:HEX of a file, or of an image that a subject names", schema: {type: string}}
        - {name: sha512, in: query, description: Finds it where only this digest was sent, schema: {type: string}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: until, in: query, description: The first time that does not match, schema: {type: string, format: date-time}}
        - {name: origin, in: query, description: The chain to begin in, schema: {type: string}}
        - {name: from_seq, in: query, description: The seq to begin at, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
      responses:
        "200":
          description: A page, oldest entry first
          content:
            application/json:
              schema:
                type: object
                required: [lines, warnings, origin, from_seq, more]
                properties:
                  lines: {type: array, description: Each entry's line byte for byte, items: {type: string}}
                  warnings: {type: array, items: {type: string}}
                  origin: {type: string}
                  from_seq: {type: integer}
                  more: {type: boolean, description: False if the page reaches the end of the chain}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/proof:
    get:
      operationId: getAuditProof
      summary: Get a proof against the latest checkpoint
      description: >-
        Needs audit or audit_own, and one of seq, from, signature and signature_base64url. If no checkpoint covers the
        entry yet, the server signs one. A signature that no entry has is 404. Under audit_own, an entry of another
        identity is 404 just as if there were none, and naming such an identity is 403.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: seq, in: query, description: Prove this entry, schema: {type: integer, minimum: 0}}
        - {name: from, in: query, description: Prove consistency with the checkpoint of this size, schema: {type: integer}}
        - {name: signature, in: query, description: Prove the entry of this hex signature, schema: {type: string}}
        - name: signature_base64url
          in: query
          description: >-
            The same in base64url, with or without padding. Use it for ML-DSA, whose hex can pass the 8 KiB that many
            proxies allow a URL.
          schema: {type: string}
        - name: run_id
          in: query
          description: With a signature, only an entry for this run's certificate. Otherwise one for a blob is preferred.
          schema: {type: string}
        - {name: identity, in: query, description: "With a signature, only an entry of this identity", schema: {type: string}}
      responses:
        "200":
          description: The proof
          content:
            application/json: {schema: {$ref: "#/components/schemas/AuditProof"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/export:
    get:
      operationId: getExport
      summary: List the volumes, checkpoints and keyrings that an export copies
      description: Needs the action audit, as the next two do. sealhost audit export uses all three.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: ledger, in: query, description: Lists the receipt ledger too, schema: {type: boolean}}
      responses:
        "200":
          description: What there is
          content:
            application/json: {schema: {type: object, required: [chain, ledger, keyrings]}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/export/lines:
    get:
      operationId: getExportLines
      summary: Get bytes of a volume
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: ledger, in: query, description: Of the receipt ledger, schema: {type: boolean}}
        - {name: origin, in: query, required: true, schema: {type: string}}
        - {name: branch, in: query, description: Counts from 1 for a branch beside an archive, schema: {type: integer}}
        - {name: offset, in: query, schema: {type: integer}}
        - {name: size, in: query, schema: {type: integer, maximum: 1048576}}
      responses:
        "200":
          description: The bytes
          content:
            application/octet-stream: {schema: {}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/export/checkpoints:
    get:
      operationId: getExportCheckpoints
      summary: Get some of a volume's checkpoints, with their time stamps
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: ledger, in: query, description: Of the receipt ledger, schema: {type: boolean}}
        - {name: origin, in: query, required: true, schema: {type: string}}
        - {name: from, in: query, description: The name of the first, schema: {type: string}}
      responses:
        "200":
          description: The text and stamp of each in base64, by its name
          content:
            application/json: {schema: {type: object}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List the requests that wait for approval
      description: Needs the action approve. It lists those for which the caller is an approver, oldest first.
      security: [{bearer: []}, {clientCertificate: []}]
      responses:
        "200":
          description: The requests
          content:
            application/json:
              schema:
                type: object
                required: [approvals]
                properties:
                  approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
    post:
      operationId: requestWindow
      summary: Ask for one approval of several signatures
      description: Needs the identity, and the action sign or certify. Asking for the same again gives the open request.
      security: [{bearer: []}, {clientCertificate: []}]
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/WindowRequest"}}
      responses:
        "200":
          description: The request as it stands
          content:
            application/json: {schema: {$ref: "#/components/schemas/Approval"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/approvals/{id}/withdraw:
    post:
      operationId: withdrawApproval
      summary: End a request, approved or not
      description: For its approvers, and for the caller who asked. 409 means that it has ended otherwise.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, properties: {comment: {type: string}}}}
      responses:
        "200":
          description: The request as it stands
          content:
            application/json: {schema: {$ref: "#/components/schemas/Approval"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "409": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/approvals/{id}:
    get:
      operationId: getApproval
      summary: See how a request stands
      description: For its approvers, and for the caller who asked.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The request as it stands
          content:
            application/json: {schema: {$ref: "#/components/schemas/Approval"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
    post:
      operationId: decideApproval
      summary: Approve or deny a request
      description: Needs the action approve, and a place in the rule. 409 means that the request is denied, used or expired.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [decision]
              properties:
                decision: {type: string, enum: [approve, deny]}
                assertion:
                  type: object
                  description: "By a passkey, of the request's challenge: its ID as passkey, and in base64 authenticator_data, client_data_json and signature"
                comment: {type: string, description: "At most 1,024 bytes"}
      responses:
        "200":
          description: The request as it stands
          content:
            application/json: {schema: {$ref: "#/components/schemas/Approval"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "409": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/passkeys:
    get:
      operationId: listPasskeys
      summary: List the approvers' passkeys, confirmed or not
      description: Needs the action admin, approve or audit.
      security: [{bearer: []}, {clientCertificate: []}]
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: object
                required: [version, passkeys]
                properties:
                  version: {type: integer}
                  passkeys: {type: array, items: {$ref: "#/components/schemas/Passkey"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/passkeys/{id}:
    post:
      operationId: changePasskey
      summary: Confirm or remove a passkey
      description: Needs the action admin, but for removing one's own. Nobody confirms their own.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [action], properties: {action: {type: string, enum: [confirm, remove]}}}
      responses:
        "200":
          description: The passkey
          content:
            application/json: {schema: {$ref: "#/components/schemas/Passkey"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "403": {$ref: "#/components/responses/Error"}
        "404": {$ref: "#/components/responses/Error"}
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/caller:
    get:
      operationId: getCaller
      summary: Get the caller's name and rights
      description: For any known caller.
      security: [{bearer: []}, {clientCertificate: []}]
      responses:
        "200":
          description: The caller's name and rights
          content:
            application/json: {schema: {$ref: "#/components/schemas/Caller"}}
        "400": {$ref: "#/components/responses/Error"}
        "401": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "503": {$ref: "#/components/responses/Later"}
  /healthz:
    get:
      operationId: getHealth
      summary: Tell whether the process is alive
      security: []
      responses:
        "200":
          description: It is
          content:
            application/json: {schema: {$ref: "#/components/schemas/Health"}}
        "400": {$ref: "#/components/responses/Error"}
  /readyz:
    get:
      operationId: getReadiness
      summary: Tell whether the chain, the ledger, the registry, the plugins and a required mirror work
      security: []
      responses:
        "200":
          description: They do
          content:
            application/json: {schema: {$ref: "#/components/schemas/Readiness"}}
        "400": {$ref: "#/components/responses/Error"}
        "503":
          description: One does not, or the server is shutting down
          content:
            application/json: {schema: {$ref: "#/components/schemas/Readiness"}}
  /metrics:
    get:
      operationId: getMetrics
      summary: Get Prometheus metrics
      description: >-
        The gauge sealhost_broken_keys counts the identities whose keyring is damaged or behind the chain, or whose
        last signature failed its pin. Such a fault of one identity need not fail /readyz.
      security: []
      responses:
        "200":
          description: The metrics
          content:
            text/plain: {schema: {type: string}}
        "400": {$ref: "#/components/responses/Error"}
  /openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: Get this file
      security: []
      responses:
        "200":
          description: This file
          content:
            application/yaml: {schema: {type: string}}
        "400": {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: A token from "sealhost token" or from an OIDC issuer}
    clientCertificate: {type: mutualTLS}
  responses:
    Error:
      description: >-
        400 a wrong request, such as one with an unknown parameter;
        401 an unknown caller; 403 a refusal or a veto; 404 no such thing; 409 a key_id or a
        request that is out of date; 413 too large a body; 502 the server's key or its back end's settings are wrong.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Later:
      description: >-
        429 over a rate limit; 503 busy, a body that came too slowly for a busy server, or a plugin, the chain or an
        OIDC issuer is unavailable.
      headers:
        Retry-After: {required: true, description: Seconds, schema: {type: integer}}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
  schemas:
    Error:
      type: object
      required: [error, kind]
      properties:
        error: {type: string}
        kind: {type: string, enum: [not_found, denied, unavailable, throttled, invalid, unsupported]}
        hint: {type: string}
        approval_id: {type: string, description: "With 403, if the signature needs approval"}
        approval_url: {type: string, description: "Its page in the console, if the server has a url"}
        approval_state: {type: string, enum: [pending, denied, used, expired, withdrawn]}
    Approval:
      type: object
      required: [approval_id, state, needs, approvers, caller, identity, purpose, subject, requested, expires, decisions, seq]
      properties:
        approval_id: {type: string}
        state: {type: string, enum: [pending, approved, denied, used, expired, withdrawn]}
        needs: {type: integer, description: How many more approvals it lacks}
        approvers: {type: array, description: Who may still give one, items: {type: string}}
        caller: {type: string}
        auth: {type: object, description: "How the caller was authenticated, as in its entry"}
        identity: {type: string}
        purpose: {type: string}
        subject: {type: string, description: "The caller's claim, which nothing checks"}
        metadata: {$ref: "#/components/schemas/Metadata"}
        artefact_sha256: {type: string, description: Absent if only a SHA-384 or SHA-512 digest was sent}
        signed_as: {type: string, description: "In place of artefact_sha256, the hash that an OpenPGP signature is of"}
        payload_sha256: {type: string}
        payload_kind: {type: string, enum: [message, digest]}
        requested: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        decisions:
          type: array
          items:
            type: object
            required: [caller, decision, time]
            properties:
              caller: {type: string}
              person: {type: string, description: The subject of an OIDC token}
              decision: {type: string, enum: [approve, deny, withdraw]}
              comment: {type: string}
              passkey: {type: string, description: The ID of the one that signed it}
              time: {type: string, format: date-time}
        seq: {type: integer, description: Of its entry}
        challenge: {type: string, contentEncoding: base64, description: "What a passkey signs to approve, if a rule demands one"}
        url: {type: string, description: Its page in the console}
        used_seq: {type: integer, description: Of the entry that used it up}
        change: {type: string, description: What would change in the identity's keys}
        window: {type: object, description: "count, for_ms and files, as in a WindowRequest"}
        signed: {type: integer, description: How many signatures its window has given}
        signatures: {type: array, description: "The first thousand, with seq, time, subject and artefact_sha256", items: {type: object}}
    Passkey:
      type: object
      required: [id, public_key, credential_id, rp_id, name, caller, added]
      properties:
        id: {type: string}
        public_key: {type: string, contentEncoding: base64, description: A SubjectPublicKeyInfo}
        credential_id: {type: string, contentEncoding: base64}
        rp_id: {type: string}
        name: {type: string}
        caller: {type: string}
        issuer: {type: string}
        person: {type: string, description: The subject of an OIDC token}
        added: {type: string, format: date-time}
        confirmed_by: {type: string}
    WindowRequest:
      type: object
      required: [identity]
      properties:
        identity: {type: string}
        subject: {type: string, maxLength: 1024}
        metadata: {$ref: "#/components/schemas/Metadata"}
        count: {type: integer, description: In place of files}
        for_ms: {type: integer, description: How long it lasts from its quorum}
        files:
          type: array
          maxItems: 100
          items:
            type: object
            required: [sha256]
            properties: {sha256: {type: string}, sha384: {type: string}, sha512: {type: string}}
    KeyChange:
      type: object
      description: The other members are the flags of sealhost key, for that action.
      required: [identity, action]
      properties:
        identity: {type: string}
        action: {type: string, enum: [generate, pin, rotate, revoke, x509, pgp]}
        algorithms: {type: array, items: {type: string}}
        usage: {type: array, items: {type: string}}
        rsa_bits: {type: integer}
        generate: {type: boolean}
        key_id: {type: string}
        reason: {type: string, maxLength: 1024}
        x509: {type: string, contentEncoding: base64, description: The file that a CA sent}
        self_sign: {type: string}
        days: {type: integer}
        user_ids: {type: array, items: {type: string}}
        created: {type: string, format: date-time}
        expires: {type: string, format: date-time, description: "0001-01-01T00:00:00Z is never"}
        replace: {type: boolean}
    Certificate: {type: object, description: A Verification Certificate v3}
    CertificatePage:
      type: object
      required: [certificates]
      properties:
        certificates: {type: array, items: {type: object, required: [run_id], properties: {run_id: {type: string}}}}
        next: {type: string, description: Absent on the last page}
    Verdict:
      type: object
      required: [run_id, verified, timestamp, method, manifest, reasons]
      properties:
        run_id: {type: string}
        verified: {type: boolean}
        timestamp: {type: string, format: date-time}
        method: {type: string}
        manifest: {description: The certificate; null if it is malformed}
        reasons: {type: array, items: {type: string}}
    PublicKey:
      type: object
      required: [identity_id, public_key, algorithm, key_id, max_message]
      properties:
        identity_id: {type: string}
        public_key: {type: string, description: PEM}
        algorithm: {type: string}
        key_id: {type: string, contentEncoding: base16}
        max_message: {type: integer, description: The largest data that fits a request}
        other_algorithms: {type: array, description: Those that a request may name instead, items: {type: string}}
        usage: {type: array, description: The purposes that the server uses it for, items: {type: string}}
    Key:
      type: object
      required: [algorithm, usage, status]
      properties:
        identity: {type: string, description: Only in a KeyList}
        key_id: {type: string, contentEncoding: base16, description: Absent for an opaque algorithm}
        public_key: {type: string, contentEncoding: base64, description: A SubjectPublicKeyInfo in DER}
        algorithm: {type: string}
        usage: {type: array, items: {type: string}}
        status: {type: string, enum: [active, retired, revoked]}
        valid_from: {type: string, format: date-time}
        valid_until: {type: string, format: date-time}
        other_algorithms: {type: array, description: Those that a request may name instead, items: {type: string}}
        x509: {type: array, description: "Its X.509 chain in DER, leaf first", items: {type: string, contentEncoding: base64}}
        x509_expires: {type: string, format: date-time, description: Only in a KeyList}
        pgp: {type: object, description: "Its OpenPGP certificate, as formats.md describes it"}
        reason: {type: string, description: Why it was revoked}
        amended: {type: string, format: date-time, description: When the pin last gained or changed one of those}
        backend: {type: string, description: The interceptor that holds it}
        purpose: {type: string, description: Absent while its first signature is still to decide}
    KeyList:
      type: object
      required: [keys]
      properties:
        keys: {type: array, items: {$ref: "#/components/schemas/Key"}}
    Keyring:
      type: object
      required: [identity, keys]
      properties:
        identity: {type: string}
        keys: {type: array, description: Oldest first, items: {$ref: "#/components/schemas/Key"}}
    Head:
      type: object
      required: [origin, size, hash]
      properties:
        origin: {type: string}
        size: {type: integer}
        hash: {type: string, contentEncoding: base16}
    Caller:
      type: object
      required: [name, actions, identities]
      properties:
        name: {type: string}
        actions: {type: array, items: {type: string}}
        identities: {type: array, description: Patterns, items: {type: string}}
        expires: {type: string, format: date-time}
    KeySet:
      type: object
      required: [keys]
      properties:
        keys:
          type: array
          items:
            type: object
            required: [kty, kid, alg, use]
            properties:
              kty: {type: string, enum: [OKP, EC, RSA]}
              kid: {type: string, description: The key ID}
              alg: {type: string}
              use: {type: string, enum: [sig]}
              crv: {type: string}
              x: {type: string}
              "y": {type: string}
              "n": {type: string}
              e: {type: string}
    CertifyRequest:
      type: object
      required: [run_id]
      properties:
        run_id: {type: string}
        identity: {type: string, default: system_id}
        status: {type: string, enum: [pass, warning, fail, error]}
        score: {type: number, minimum: 0, maximum: 1}
        metrics: {type: object, description: The seven WSM scores in place of status and score}
        policy_ref: {type: string}
        ttl: {type: integer, description: Days}
        git_hash: {type: string}
        pqc: {type: boolean}
        prehash: {type: boolean}
        metadata:
          type: object
          description: Pairs to sign. The keys sealhost, seal_hash, timestamp and git_hash are reserved.
          additionalProperties: {type: string}
    Certified:
      type: object
      required: [status, run_id, manifest]
      properties:
        status: {type: string, enum: [certified]}
        run_id: {type: string}
        manifest: {$ref: "#/components/schemas/Certificate"}
    SignRequest:
      type: object
      properties:
        identity: {type: string, default: system_id}
        data: {type: string, contentEncoding: base64, description: The message}
        digest: {type: string, contentEncoding: base64, description: In place of data under ECDSA and RSA}
        openpgp:
          type: object
          description: >-
            In place of data, for a version 4 OpenPGP signature. The key needs an OpenPGP certificate. The hash is the
            algorithm's, and SHA-256 for Ed25519.
          required: [hash_state, sha256]
          properties:
            hash_state:
              type: string
              contentEncoding: base64
              description: >-
                The hash's state after the file, as Go marshals it: "sha" and the byte 3, 4 or 7 for SHA-256, SHA-384 or
                SHA-512; its eight words; the unfinished block, filled with zeros; and the length in 8 bytes. Numbers are big-endian.
            text: {type: boolean, description: The file was hashed as cleartext}
            sha256: {type: string, contentEncoding: base16, description: Of the file itself}
        algorithm: {type: string, description: "One of the key's, in place of its default. For any other the answer is 403."}
        subject: {type: string, maxLength: 1024}
        metadata: {$ref: "#/components/schemas/Metadata"}
        purpose: {type: string, enum: [blob, certificate], default: blob}
        key_id: {type: string, contentEncoding: base16, description: "If the identity signs with another key, the answer is 409"}
    Metadata:
      type: object
      description: >-
        The caller's word, for the entry, interceptors and approvers: up to 32 pairs and 2,048 bytes. A name has up to 64
        letters, digits and . _ - /
      additionalProperties: {type: string}
    Signature:
      type: object
      required: [algorithm, key_id, signature, audit_seq]
      properties:
        algorithm: {type: string}
        key_id: {type: string, contentEncoding: base16}
        signature: {type: string, contentEncoding: base16}
        audit_seq: {type: integer}
        openpgp_suffix: {type: string, contentEncoding: base64, description: "What was hashed after the file, trailer included"}
    SealRequest:
      type: object
      required: [digest]
      properties:
        digest: {type: string, pattern: "^sha256:[0-9a-fA-F]{64}$"}
    SealBatchRequest:
      type: object
      required: [digests]
      properties:
        digests: {type: array, minItems: 1, maxItems: 512, items: {type: string, pattern: "^sha256:[0-9a-fA-F]{64}$"}}
    SealedBatch:
      type: object
      required: [sealed]
      properties:
        sealed:
          type: array
          items:
            type: object
            required: [receipt, proof]
            properties:
              receipt: {$ref: "#/components/schemas/Receipt"}
              proof: {$ref: "#/components/schemas/ReceiptProof"}
    Receipt:
      type: object
      required: [schema, receipt_id, ledger_id, decision_hash, sequence_number, prev_hash, merkle_profile, merkle_root, issued_at, key_id, signature]
      properties:
        schema: {type: string, enum: [PSI-SEAL/1.0.0]}
        receipt_id: {type: string}
        ledger_id: {type: string}
        decision_hash: {type: string, contentEncoding: base16}
        sequence_number: {type: integer}
        prev_hash: {type: string, contentEncoding: base16}
        merkle_profile: {type: string, enum: [RFC6962-SHA256]}
        merkle_root: {type: string, contentEncoding: base16}
        issued_at: {type: string, format: date-time}
        key_id: {type: string, contentEncoding: base16}
        signature: {type: string, contentEncoding: base16}
        pq_key_id: {type: string, contentEncoding: base16}
        pq_signature: {type: string, contentEncoding: base16}
    ReceiptProof:
      type: object
      required: [leaf, leaf_index, tree_size, audit_path, root, root_matches_receipt]
      properties:
        leaf: {type: string, contentEncoding: base16}
        leaf_index: {type: integer}
        tree_size: {type: integer}
        audit_path: {type: array, items: {type: string, contentEncoding: base16}}
        root: {type: string, contentEncoding: base16}
        root_matches_receipt: {type: boolean}
    TrustAnchor:
      type: object
      required: [spec, issuer, active_key_id, keys]
      properties:
        spec: {type: string, enum: [PSI-TRUST-ANCHOR-v1]}
        issuer: {type: string}
        active_key_id: {type: string}
        keys:
          type: array
          items:
            type: object
            required: [key_id, algorithm, public_key, valid_from, status]
            properties:
              key_id: {type: string, contentEncoding: base16}
              algorithm: {type: string, enum: [Ed25519, ML-DSA-65]}
              public_key: {type: string, contentEncoding: base16}
              valid_from: {type: string, format: date-time}
              valid_until: {type: string, format: date-time}
              status: {type: string, enum: [active, retired, revoked]}
    AuditProof:
      type: object
      required: [checkpoint, hashes]
      properties:
        seq: {type: integer, default: 0}
        entry: {type: string, description: The line without its newline}
        old_checkpoint: {type: string}
        approvals: {type: array, description: The proofs of a signature's request and decisions, items: {type: object}}
        checkpoint: {type: string}
        hashes: {type: array, items: {type: string, contentEncoding: base64}}
    Health:
      type: object
      required: [status]
      properties:
        status: {type: string}
    Readiness:
      type: object
      required: [ready, checks]
      properties:
        ready: {type: boolean}
        checks:
          type: object
          description: >-
            Whether each check passed: chain, registry, ledger if the server seals, mirror if it is required, and
            plugin:NAME for each configured plugin
        error: {type: string}
        kind: {type: string}
