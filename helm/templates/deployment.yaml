{{- $sqlite := empty .Values.postgresql.existingSecret }}
{{- if and $sqlite (gt (int .Values.replicas) 1) }}
{{- fail "replicas: SQLite is one file for one process, and a second replica could corrupt it or post every note twice. Set postgresql.existingSecret, or keep replicas at 1" }}
{{- end }}
{{- if and (not $sqlite) (not (regexMatch "(?m)^\\s*\\[?\\s*redaction\\b" .Values.config)) }}
{{- fail "config: with PostgreSQL, add [redaction] with key = \"${RACEMARK_REDACTION_KEY}\", and give that variable through existingSecrets. \"The key\" in docs/privacy.md says how to keep the key of an existing database" }}
{{- end }}
{{- if and (not $sqlite) (regexMatch "(?m)^[^#\\n]*\\btype\\s*=\\s*[\"']file[\"']" .Values.config) }}
{{- fail "config: with PostgreSQL the pods have no volume, so a sink of type file would lose its findings with each pod. Use another SIEM sink" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "racemark.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $sqlite }}
    # The old pod must let go of the file first.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels:
      {{- include "racemark.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "racemark.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # The configuration is read at start-up, so a change must replace the pods.
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # 5 s for the Service to stop sending, and 25 s for the work in hand.
      terminationGracePeriodSeconds: 40
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: racemark
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/racemark/racemark.toml]
          ports:
            - name: http
              containerPort: 8080
          {{- if or .Values.env (not $sqlite) }}
          env:
            {{- if not $sqlite }}
            - name: RACEMARK_DATABASE
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.postgresql.existingSecret | quote }}
                  key: {{ .Values.postgresql.key | quote }}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - name: {{ quote $name }}
              value: {{ quote $value }}
            {{- end }}
          {{- end }}
          {{- with .Values.existingSecrets }}
          envFrom:
            {{- range . }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
          {{- end }}
          # A migration may take a while. A database that is down must not get the pod killed.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/racemark, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: {{ include "racemark.name" . }}
        - name: data
          {{- if $sqlite }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "racemark.name" .) | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: scratch
          emptyDir: {}
      {{- if not $sqlite }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "racemark.selector" . | nindent 14 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
