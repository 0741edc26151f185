# Every option that a plain API server can check, for .ci/chart.
replicas: 3
image:
  pullSecrets: [pull]
publicUrl: https://racemark.example.com
config: |
  [webhooks.pd]
  type = "pagerduty"
  secrets = ["${PD_WEBHOOK_SECRET}"]

  [sources.traces]
  type = "tempo"
  url = "http://127.0.0.1:3200"

  [sources.own]
  type = "otlp"

  [access.tokens.agents]
  token = "${RACEMARK_INGEST_TOKEN}"
  scopes = ["ingest"]

  [sinks.siem]
  type = "elasticsearch"
  url = "http://127.0.0.1:9200"

  [redaction]
  key = "${RACEMARK_REDACTION_KEY}"
manifest: |
  [tools.get_order]
  op = "read"
  resource = "orders/{args.id}"
files:
  refunds.toml: 'staleness_window = "1m"'
existingSecrets: [racemark]
env:
  OTEL_TRACES_SAMPLER_ARG: 0.5
postgresql:
  existingSecret: racemark-database
ingress:
  enabled: true
  className: nginx
  host: racemark.example.com
  tlsSecret: racemark-tls
  traces: true
  annotations: {example.com/team: sre}
podAnnotations: {example.com/team: sre}
podLabels: {team: sre}
priorityClassName: high
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
