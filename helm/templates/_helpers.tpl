{{- define "racemark.name" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "racemark.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "racemark.labels" -}}
{{ include "racemark.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "racemark.metadata" -}}
name: {{ include "racemark.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "racemark.labels" . | nindent 2 }}
{{- end }}

{{/* The chart's keys come first, since a TOML key after a table belongs to that table. */}}
{{- define "racemark.config" -}}
{{- $topLevel := first (regexSplit "(?m)^\\s*\\[" .Values.config 2) }}
{{- with regexFind "(?m)^\\s*(listen|database|public_url|manifest)\\s*=" $topLevel }}
{{- fail (printf "config: remove `%s`. The chart sets listen, database, public_url and manifest, from the values postgresql, publicUrl and manifest" (trim .)) }}
{{- end -}}
listen = "0.0.0.0:8080"
database = {{ ternary "sqlite:///data/racemark.db" "${RACEMARK_DATABASE}" (empty .Values.postgresql.existingSecret) | toJson }}
{{- with .Values.publicUrl }}
public_url = {{ toJson . }}
{{- end }}
{{- if .Values.manifest }}
manifest = "manifest.toml"
{{- end }}
{{ .Values.config }}
{{- end }}
