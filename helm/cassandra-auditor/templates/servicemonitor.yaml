{{- if .Values.serviceMonitor.enabled }}
{{- $monitor := .Values.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "auditor.metadata" (list . $monitor) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "auditor.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitor.interval }}
      scrapeTimeout: {{ $monitor.scrapeTimeout }}
      {{- with .Values.server.tls.existingSecret }}
      scheme: https
      tlsConfig:
        {{- if $monitor.tlsConfig }}
        {{- toYaml $monitor.tlsConfig | nindent 8 }}
        {{- else }}
        serverName: {{ include "auditor.fullname" $ }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
        {{- end }}
      {{- end }}
      {{- with .Values.server.token.existingSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: {{ quote $.Values.server.token.key }}}
      {{- end }}
      {{- range $key := list "relabelings" "metricRelabelings" }}
      {{- with get $monitor $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
