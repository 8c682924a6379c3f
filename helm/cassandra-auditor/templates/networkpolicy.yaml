{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "auditor.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "auditor.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: http
      {{- with $policy.ingressFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports:
        - port: {{ .Values.cassandra.port }}
        {{- if .Values.cassandra.jolokia.enabled }}
        - port: {{ .Values.cassandra.jolokia.port }}
        {{- end }}
        {{- if .Values.cassandra.agent.enabled }}
        - port: {{ .Values.cassandra.agent.port }}
        {{- end }}
      {{- with $policy.cassandraPeers }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with $policy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
