groups:
  - name: sealhost
    rules:
      - alert: SealhostDown
        expr: up{job="sealhost"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus cannot reach the server. Read its log."}
      - alert: SealhostRecordStopped
        expr: sealhost_record_stopped == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The record takes no entry, so nothing is signed. The log says why."}
      - alert: SealhostNotReady
        expr: sum by (instance) (rate(sealhost_http_requests_total{route="/readyz",code="503"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "The server signs nothing. /readyz names the check that fails."}
      - alert: SealhostSigningFails
        expr: sum by (instance) (rate(sealhost_sign_duration_seconds_count{outcome="failed"}[5m])) / sum by (instance) (rate(sealhost_sign_duration_seconds_count[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over a tenth of attempts fail. Run sealhost audit log --outcome failed."}
      - alert: SealhostBackendDown
        expr: sealhost_backend_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A back end fails its probe. Run sealhost doctor."}
      - alert: SealhostBrokenKeys
        expr: sealhost_broken_keys > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "An identity cannot sign. sealhost doctor names it."}
      - alert: SealhostReloadFailed
        expr: sealhost_reload_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "An older configuration runs, and a restart would fail. Read the log."}
      - alert: SealhostPluginRestarts
        expr: increase(sealhost_plugin_restarts_total[15m]) > 3
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "A plugin keeps ending. Read the log."}
      - alert: SealhostMirrorBehind
        expr: sealhost_mirror_lag_entries > 0 and resets(sealhost_mirror_lag_entries[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The mirror takes no entries."}
      - alert: SealhostWitnessBehind
        expr: sealhost_witness_lag_entries > 0 and resets(sealhost_witness_lag_entries[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A witness does not cosign."}
      - alert: SealhostTimestampsBehind
        expr: sealhost_timestamp_lag_checkpoints > 0 and resets(sealhost_timestamp_lag_checkpoints[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Checkpoints get no time stamp."}
      - alert: SealhostWebhookFails
        expr: sealhost_webhook_failures > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A webhook takes no delivery."}
      - alert: SealhostTLSExpires
        expr: sealhost_tls_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The TLS certificate has under 14 days left. Replace it, and reload."}
      - alert: SealhostX509Expires
        expr: sealhost_x509_expiry_timestamp_seconds - time() < 30 * 86400
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "An X.509 chain has under 30 days left. Run sealhost key x509."}
      - alert: SealhostCallerExpires
        expr: 0 < sealhost_caller_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A caller has under 14 days of access left."}
      - alert: SealhostApprovalWaits
        expr: sealhost_oldest_approval_age_seconds > 4 * 3600
        for: 5m
        labels: {severity: info}
        annotations: {summary: "A request has waited for four hours. Run sealhost approval list."}
