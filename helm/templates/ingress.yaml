{{- if .Values.ingress.enabled }}
{{- $host := required "ingress.host: give the name that senders will call" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "racemark.metadata" . | nindent 2 }}
  {{- with .Values.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          {{- $paths := list (ternary "/webhooks" "/" .Values.ingress.webhooksOnly) }}
          {{- range ternary (append $paths "/v1/traces") $paths (default false .Values.ingress.traces) }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "racemark.name" $ }}
                port:
                  name: http
          {{- end }}
{{- end }}
