# promtool test rules alerts_test.yaml: each alert fires for the server "bad", and none for "good".
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad",job="sealhost"}', values: 0x60}
      - {series: 'up{instance="good",job="sealhost"}', values: 1x60}
      - {series: 'sealhost_backend_up{instance="bad",interceptor="hsm"}', values: 0x60}
      - {series: 'sealhost_backend_up{instance="good",interceptor="hsm"}', values: 1x60}
      - {series: 'sealhost_broken_keys{instance="bad"}', values: 1x60}
      - {series: 'sealhost_broken_keys{instance="good"}', values: 0x60}
      - {series: 'sealhost_reload_failed{instance="bad"}', values: 1x60}
      - {series: 'sealhost_reload_failed{instance="good"}', values: 0x60}
      - {series: 'sealhost_plugin_restarts_total{instance="bad",interceptor="hsm"}', values: 0+1x60}
      - {series: 'sealhost_plugin_restarts_total{instance="good",interceptor="hsm"}', values: 7x60}
      - {series: 'sealhost_mirror_lag_entries{instance="bad"}', values: 1+1x60}
      - {series: 'sealhost_mirror_lag_entries{instance="good"}', values: 600-9x60}
      - {series: 'sealhost_witness_lag_entries{instance="bad",witness="w"}', values: 5x60}
      - {series: 'sealhost_witness_lag_entries{instance="good",witness="w"}', values: 0x60}
      - {series: 'sealhost_timestamp_lag_checkpoints{instance="bad"}', values: 1x60}
      - {series: 'sealhost_timestamp_lag_checkpoints{instance="good"}', values: 0x60}
      - {series: 'sealhost_webhook_failures{instance="bad",webhook="1"}', values: 1+1x60}
      - {series: 'sealhost_webhook_failures{instance="good",webhook="1"}', values: 0x60}
      - {series: 'sealhost_tls_expiry_timestamp_seconds{instance="bad"}', values: 1123200x60}
      - {series: 'sealhost_tls_expiry_timestamp_seconds{instance="good"}', values: 1296000x60}
      - {series: 'sealhost_x509_expiry_timestamp_seconds{instance="bad",identity="k"}', values: 2505600x60}
      - {series: 'sealhost_x509_expiry_timestamp_seconds{instance="good",identity="k"}', values: 2678400x60}
      - {series: 'sealhost_caller_expiry_timestamp_seconds{instance="bad",caller="ci"}', values: 1123200x60}
      - {series: 'sealhost_caller_expiry_timestamp_seconds{instance="good",caller="ci"}', values: 1x60}
      - {series: 'sealhost_oldest_approval_age_seconds{instance="bad"}', values: 15000+60x60}
      - {series: 'sealhost_oldest_approval_age_seconds{instance="good"}', values: 0+60x60}
      - {series: 'sealhost_http_requests_total{instance="bad",route="/readyz",code="503"}', values: 0+6x60}
      - {series: 'sealhost_http_requests_total{instance="good",route="/readyz",code="503"}', values: 9x60}
      - {series: 'sealhost_http_requests_total{instance="good",route="/readyz",code="200"}', values: 0+6x60}
      - {series: 'sealhost_sign_duration_seconds_count{instance="bad",outcome="failed"}', values: 0+2x60}
      - {series: 'sealhost_sign_duration_seconds_count{instance="bad",outcome="ok"}', values: 0+8x60}
      - {series: 'sealhost_sign_duration_seconds_count{instance="good",outcome="failed"}', values: 0+1x60}
      - {series: 'sealhost_sign_duration_seconds_count{instance="good",outcome="refused"}', values: 0+9x60}
      - {series: 'sealhost_sign_duration_seconds_count{instance="good",outcome="ok"}', values: 0+9x60}
      - {series: 'sealhost_record_stopped{instance="bad",log="chain"}', values: 1x60}
      - {series: 'sealhost_record_stopped{instance="good",log="chain"}', values: 0x60}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 0m
        exp_samples: [{value: 0}]
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{instance="bad",alertname="SealhostDown"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostNotReady"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostSigningFails"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostBackendDown"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostBrokenKeys"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostReloadFailed"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostPluginRestarts"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostMirrorBehind"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostWitnessBehind"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostTimestampsBehind"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostWebhookFails"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostTLSExpires"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostX509Expires"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostCallerExpires"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostApprovalWaits"}', value: 1}
          - {labels: '{instance="bad",alertname="SealhostRecordStopped"}', value: 1}
