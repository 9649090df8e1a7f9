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
      security: []
      parameters:
        - {name: after, in: query, description: The next of the page before, schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 100}}
      responses:
        "200":
          description: One page, in the order of run IDs
          content:
            application/json: {schema: {$ref: "#/components/schemas/CertificatePage"}}
        "400": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/certificates/{run_id}:
    get:
      operationId: getCertificate
      summary: Get a certificate
      security: []
      parameters:
        - {name: run_id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The certificate, as it is stored
          content:
            application/json: {schema: {$ref: "#/components/schemas/Certificate"}}
        "404": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/verify/{run_id}:
    get:
      operationId: verifyRun
      summary: Run the gate, with the server's standing policy
      security: []
      parameters:
        - {name: run_id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The verdict, as a page if Accept has text/html
          content:
            application/json: {schema: {$ref: "#/components/schemas/Verdict"}}
            text/html: {schema: {type: string}}
        "404": {$ref: "#/components/responses/Error"}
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
  /v1/certify:
    post:
      operationId: certify
      summary: Certify a run in the server's workspace
      description: Needs the action certify, and the identity.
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
      description: Needs the identity, and the action sign or, for the purpose certificate, certify.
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
        "413": {$ref: "#/components/responses/Error"}
        "429": {$ref: "#/components/responses/Later"}
        "502": {$ref: "#/components/responses/Error"}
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
        "404": {$ref: "#/components/responses/Error"}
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
        "404": {$ref: "#/components/responses/Error"}
        "503": {$ref: "#/components/responses/Later"}
  /v1/audit/entries:
    get:
      operationId: getEntries
      summary: Read the audit chain
      description: Needs the action audit.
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
  /v1/audit/proof:
    get:
      operationId: getAuditProof
      summary: Get a proof against the latest checkpoint
      description: Needs the action audit. If no checkpoint covers the entry yet, the server signs one.
      security: [{bearer: []}, {clientCertificate: []}]
      parameters:
        - {name: seq, in: query, description: Prove this entry, schema: {type: integer, minimum: 0}}
        - {name: from, in: query, description: Prove consistency with the checkpoint of this size, schema: {type: integer}}
        - {name: signature, in: query, description: Prove the entry of this hex signature of a certificate, schema: {type: string}}
        - {name: run_id, in: query, description: The certificate's run; goes with signature, schema: {type: string}}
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
  /readyz:
    get:
      operationId: getReadiness
      summary: Tell whether the chain, the plugins and a required mirror work
      security: []
      responses:
        "200":
          description: They do
          content:
            application/json: {schema: {$ref: "#/components/schemas/Readiness"}}
        "503":
          description: One does not, or the server is shutting down
          content:
            application/json: {schema: {$ref: "#/components/schemas/Readiness"}}
  /metrics:
    get:
      operationId: getMetrics
      summary: Get Prometheus metrics
      security: []
      responses:
        "200":
          description: The metrics
          content:
            text/plain: {schema: {type: string}}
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
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: A token from "sealhost token" or from an OIDC issuer}
    clientCertificate: {type: mutualTLS}
  responses:
    Error:
      description: >-
        400 a wrong request; 401 an unknown caller; 403 a refusal or a veto; 404 no such thing; 413 too large a body;
        502 the server's key or its back end's settings are wrong.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Later:
      description: 429 over a rate limit; 503 busy, or a plugin or the chain is unavailable.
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
        subject: {type: string, maxLength: 1024}
        purpose: {type: string, enum: [blob, certificate], default: blob}
    Signature:
      type: object
      required: [algorithm, key_id, signature, audit_seq]
      properties:
        algorithm: {type: string}
        key_id: {type: string, contentEncoding: base16}
        signature: {type: string, contentEncoding: base16}
        audit_seq: {type: integer}
    SealRequest:
      type: object
      required: [digest]
      properties:
        digest: {type: string, pattern: "^sha256:[0-9a-fA-F]{64}$"}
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
        checks: {type: object, description: Whether each check passed}
        error: {type: string}
