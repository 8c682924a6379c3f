{{- if .Values.dashboards.enabled }}
{{- $name := printf "%s-dashboards" (include "auditor.fullname" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "auditor.metadata" (list . (merge (dict "name" $name) .Values.dashboards)) | nindent 2 }}
data:
  {{- (.Files.Glob "files/grafana/*.json").AsConfig | nindent 2 }}
{{- end }}
