apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "racemark.metadata" . | nindent 2 }}
data:
  {{- $files := merge (dict "racemark.toml" (include "racemark.config" .)) .Values.files }}
  {{- with .Values.manifest }}{{ $_ := set $files "manifest.toml" . }}{{ end }}
  {{- toYaml $files | nindent 2 }}
