apiVersion: v1
kind: Service
metadata:
  {{- include "auditor.metadata" (list . .Values.service) | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "auditor.selectorLabels" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
