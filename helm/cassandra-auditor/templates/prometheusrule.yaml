{{- if .Values.prometheusRule.enabled }}
{{- $options := .Values.prometheusRule }}
{{- $selector := $options.selector | default (printf "job=%q, namespace=%q" (include "auditor.fullname" .) .Release.Namespace) }}
{{- /* The plain rules look the auditor's address up between two comments. The chart knows it. */}}
{{- $lookup := `(?s)\{\{/\* url \*/\}\}.*?\{\{/\* end \*/\}\}` }}
{{- $url := include "auditor.url" . }}
{{- $runbooks := trimSuffix "/" $options.runbookBaseUrl }}
{{- if eq $runbooks "docs" }}{{ $runbooks = print $url $runbooks }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "auditor.metadata" (list . $options) | nindent 2 }}
spec:
  groups:
    {{- range (.Files.Get "files/prometheus/rules.yml" | fromYaml).groups }}
    {{- $rules := list }}
    {{- range .rules }}
    {{- $_ := set . "expr" (replace `job=~".*cassandra-auditor.*"` $selector .expr) }}
    {{- if .alert }}
    {{- $annotations := .annotations }}
    {{- $page := regexReplaceAll (print $lookup "docs") $annotations.runbook_url "" }}
    {{- range $name, $text := $annotations }}
    {{- $_ := set $annotations $name (regexReplaceAllLiteral $lookup $text $url) }}
    {{- end }}
    {{- $_ := set $annotations "runbook_url" (print $runbooks $page) }}
    {{- $_ := set . "labels" (merge (.labels | default dict) $options.alertLabels) }}
    {{- end }}
    {{- if not (has .alert $options.disabled) }}{{ $rules = append $rules . }}{{ end }}
    {{- end }}
    - name: {{ .name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
    {{- end }}
    {{- with $options.rules }}
    - name: cassandra-auditor.custom
      rules:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
