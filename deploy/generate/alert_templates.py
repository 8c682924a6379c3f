"""Prometheus templates for the alerts' annotations.

Values that can change while an alert fires are queried here. As labels, they would create a new alert.
"""

# The labels that identify an auditor. Not `instance` or `pod`, which a restart changes.
AUDITOR_LABELS = "cluster, namespace, job"
FINDING_LABELS = f"{AUDITOR_LABELS}, cassandra_cluster, check, keyspace, table, severity"
ADDRESS_RECORD_NAME = "job:cassandra_auditor_address:held"


def format_hold_record_name(metric):
    return f"table:cassandra_auditor_{metric}:held"


def build_label_matchers(labels):
    """Returns a selector for the series that share `labels` with the alert. `%q` quotes their values."""
    names = labels.split(", ")
    pattern = ",".join(f"{name}=%q" for name in names)
    return f'(printf "{{{pattern}}}" {" ".join(f"$labels.{name}" for name in names)})'


def build_worst_finding_query(metric):
    return f'query (print "{format_hold_record_name(metric)}" $this)'


# The target's `report_url` label, or else the address that Prometheus scrapes.
# The chart replaces all between the two comments; see templates/prometheusrule.yaml.
REPORT_URL = (
    "{{/* url */}}"
    f'{{{{ with query (print "{ADDRESS_RECORD_NAME}" {build_label_matchers(f"{AUDITOR_LABELS}, cassandra_cluster")}\n'
    f'  " or on () {ADDRESS_RECORD_NAME}" {build_label_matchers(AUDITOR_LABELS)}) }}}}'
    '{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/\n'
    '{{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}'
    "{{/* end */}}"
)

_SELECTOR_ASSIGNMENT = f"{{{{ $this := {build_label_matchers(FINDING_LABELS)} -}}}}\n"
_ANCHOR = f"{{{{ range {build_worst_finding_query('finding_details')} }}}}#finding-{{{{ .Labels.id }}}}{{{{ end }}}}"
FINDING_URL = _SELECTOR_ASSIGNMENT + REPORT_URL + _ANCHOR

_VALUE_FORMAT_TEMPLATE = r"""{{- define "amount" -}}
  {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
  {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
  {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
  {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
    | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
  {{- end -}}
{{- end -}}
"""

# `$labels` is the default if server.max_series dropped a series: it has none of the labels that are read.
_LABEL_LOOKUPS = "".join(
    f"{{{{- ${name} := $labels }}}}{{{{ range {build_worst_finding_query(f'finding_{name}')} }}}}{{{{ ${name} = .Labels }}}}{{{{ end }}}}\n"
    for name in ("info", "details")
)

_DESCRIPTION_BODY = """\
{{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
{{- with $info.index }}, index {{ . }}{{ end }}
{{- with $info.token }}, token {{ . }}{{ end }}
{{- with $details.column }}, column {{ . }}{{ end }}
{{- with $details.kind }} ({{ . }}){{ end }}
{{- with $details.summary }}: {{ . }}{{ end }}
{{- range VALUE }}
{{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
  | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
{{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
{{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
{{- range LIMIT }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
{{- end }}
{{- if gt $value 1.0 }}
It is the worst of {{ $value }} findings.
{{- end }}
{{- if eq $details.activity "hit" }}
The application is using it now.
{{- else if eq $details.activity "not-seen" }}
No request was seen to use it.
{{- else if eq $details.activity "idle" }}
Its table is idle.
{{- end }}
{{- with $details.statement }}
Statement: {{ . }}
{{- end }}
{{- with $details.first_aid }}
First aid: {{ . }}
{{- end }}
{{- with $details.commands }}
{{ . }}
{{- end }}
{{- with $info.confirm }}
To see it: {{ . }}
{{- end }}
{{- with $labels.owner }}
Owner: {{ . }}
{{- end }}
{{- with $labels.cassandra_cluster }}
Cluster: {{ . }}
{{- end }}
Report: """.replace("VALUE", build_worst_finding_query("finding_value")).replace(
    "LIMIT", build_worst_finding_query("finding_limit")
)

FINDING_DESCRIPTION = (
    _VALUE_FORMAT_TEMPLATE
    + _SELECTOR_ASSIGNMENT
    + _LABEL_LOOKUPS
    + _DESCRIPTION_BODY
    + REPORT_URL
    + "{{ with $details.id }}#finding-{{ . }}{{ end }}"
)

INCOMPLETE_DESCRIPTION = """\
has had no whole, fresh result
{{- range query (print "topk(1, cassandra_auditor_check_incomplete_seconds" THIS ")") }} of {{ .Labels.check }}
  {{- print " on " .Labels.keyspace }}{{ with .Labels.table }}.{{ . }}{{ end }}
{{- else }} of some check{{ end }} for {{ humanizeDuration $value }}. Its report page says why.""".replace(
    "THIS", build_label_matchers(AUDITOR_LABELS)
)
