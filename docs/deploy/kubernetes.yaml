# Two replicas on one PostgreSQL database and one HSM. ../deploy.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sealhost
data:
  config.toml: |
    [[interceptor]]
    name = "hsm"
    plugin = "pkcs11"
    identities = ["*"]
    config = { module = "/opt/vendor/lib/libvendor.so", token = "prod", pin_source = "file:/secrets/pin" }

    [store]
    postgres = "file:/secrets/database"

    [audit]
    identity = "notary"

    [server]
    url = "https://sign.example.com"
    tls_cert = "/secrets/tls.crt"
    tls_key = "/secrets/tls.key"

    [[server.caller]]
    name = "admin"
    identities = ["*"]
    actions = ["admin", "audit"]
    token_sha256 = "ADMIN_HASH"

    [[server.caller]]
    name = "ci"
    identities = ["release"]
    actions = ["sign", "audit_own"]
    token_sha256 = "CI_HASH"
---
# Each replica keeps its marks on a volume, so that it still notices a database that went back while it was away.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sealhost
spec:
  replicas: 2
  serviceName: sealhost
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sealhost}
  template:
    metadata:
      labels: {app: sealhost}
    spec:
      automountServiceAccountToken: false
      # A Service of this name would otherwise set variables that begin with SEALHOST_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: sealhost}
      containers:
        - name: sealhost
          image: sealhost # yours, with the vendor's library
          ports:
            - {name: https, containerPort: 8470}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            preStop: # until the Service sends it no more
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: config, mountPath: /etc/sealhost, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: state, mountPath: /var/lib/sealhost}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: sealhost}
        - name: secrets
          secret: {secretName: sealhost, defaultMode: 288} # 0440
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: sealhost
spec:
  selector: {app: sealhost}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sealhost
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sealhost}
