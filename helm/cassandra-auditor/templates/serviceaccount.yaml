{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "auditor.metadata" (list . .Values.serviceAccount) | nindent 2 }}
{{- end }}
