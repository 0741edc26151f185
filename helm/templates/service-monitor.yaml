{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "racemark.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "racemark.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.tokenSecret }}
      authorization:
        credentials: {name: {{ toJson . }}, key: token}
      {{- end }}
      # Keeps racemark's own `service` label, which names the agents' service.
      honorLabels: true
{{- end }}
