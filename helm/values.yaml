image:
  # Build it from the Dockerfile, and push it where your cluster can pull it.
  repository: racemark
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs postgresql.existingSecret.
replicas: 1

# racemark.toml, without `listen`, `database`, `public_url` and `manifest`, which the chart sets.
# Write each secret as ${NAME}, and give it through existingSecrets.
# With PostgreSQL it must set `key` under [redaction], as `racemark init` does.
config: ""

# Where on-call reaches racemark. Notes link there.
publicUrl: ""

# The text of a manifest: --set-file manifest=manifest.toml
manifest: ""

# More files to put beside racemark.toml, by name: a service's own manifest, or a certificate authority.
files: {}

# Secrets whose keys become environment variables. The chart makes no Secret itself.
existingSecrets: []

# More environment variables, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

postgresql:
  # A Secret that holds a postgres:// URL. If empty, racemark uses SQLite on the volume below.
  existingSecret: ""
  key: url

# The volume for SQLite, and for its redaction key if `config` sets none. It is kept when the release is uninstalled.
persistence:
  existingClaim: ""
  storageClass: ""
  size: 5Gi

service:
  type: ClusterIP
  port: 8080

ingress:
  enabled: false
  className: ""
  host: ""
  # Only /webhooks, which senders must reach. If false, the pages, the API and the metrics too.
  webhooksOnly: true
  # Also /v1/traces, for agents outside the cluster. Have the controller allow bodies of up to 64 MiB.
  traces: false
  tlsSecret: ""
  annotations: {}

# These need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  # A Secret whose key `token` has the `read` scope. /metrics needs one once anybody is limited to some services.
  tokenSecret: ""
  labels: {}

# Applies with more than one replica.
podDisruptionBudget:
  maxUnavailable: 1

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi

# Both satisfy the `restricted` pod security profile. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
