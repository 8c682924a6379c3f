{{- $name := include "auditor.fullname" . }}
{{- $secretFiles := include "auditor.secretFiles" . | fromYaml }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.server.tls.existingSecret) -}}
# Two auditors would spend the read budget twice. A Deployment, even with the Recreate strategy,
# replaces an evicted pod while it is still stopping; a StatefulSet waits.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "auditor.metadata" (list . dict) | nindent 2 }}
spec:
  replicas: 1
  podManagementPolicy: Parallel  # so that an upgrade can replace a pod that never became ready
  serviceName: {{ quote $name }}
  selector:
    matchLabels:
      {{- include "auditor.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "auditor.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* The auditor reloads the other settings as it runs. */}}
        checksum/connections: {{ pick (include "auditor.settings" . | fromYaml) "cassandra" "server" | toYaml | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | default (ternary $name "default" .Values.serviceAccount.create) | quote }}
      automountServiceAccountToken: {{ .Values.automountServiceAccountToken }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: auditor
          image: {{ include "auditor.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/cassandra-auditor/settings/auditor.yaml, --listen, "[::]:10142"]
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 10142
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            {{- toYaml .Values.livenessProbe | nindent 12 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            {{- toYaml .Values.readinessProbe | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/cassandra-auditor/settings, readOnly: true}
            {{- if $secretFiles }}
            - {name: secrets, mountPath: /etc/cassandra-auditor/secrets, readOnly: true}
            {{- end }}
            - {name: state, mountPath: /var/lib/cassandra-auditor}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap:
            name: {{ quote $name }}
        {{- with $secretFiles }}
        - name: secrets
          projected:
            sources:
              {{- range $setting, $file := . }}
              - secret:
                  name: {{ quote $file.secret }}
                  items: [{key: {{ quote $file.key }}, path: {{ $setting }}}]
              {{- end }}
        {{- end }}
        - name: state
          {{- if .Values.persistence.enabled }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
