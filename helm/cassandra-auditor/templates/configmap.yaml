apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "auditor.metadata" (list . dict) | nindent 2 }}
data:
  auditor.yaml: |
    {{- include "auditor.settings" . | nindent 4 }}
