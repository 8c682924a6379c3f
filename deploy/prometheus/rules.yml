# Generated from deploy/generate/alerts.py by `make deploy-files`.
groups:
- name: cassandra-auditor.findings
  rules:
  - record: job:cassandra_auditor_address:held
    expr: |
      max by (cluster, namespace, job, cassandra_cluster, instance, report_url) ((
        up{job=~".*cassandra-auditor.*"} * on (cluster, namespace, job, instance) group_left (cassandra_cluster) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"}
        or up{job=~".*cassandra-auditor.*"} unless on (cluster, namespace, job, instance) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"}) == 1)
      or on (cluster, namespace, job) job:cassandra_auditor_address:held{job=~".*cassandra-auditor.*"} and on (cluster, namespace, job) last_over_time(up{job=~".*cassandra-auditor.*"}[1d])
      or on (cluster, namespace, job) max by (cluster, namespace, job, cassandra_cluster, instance, report_url) (up{job=~".*cassandra-auditor.*"})
  - record: table:cassandra_auditor_findings:held
    expr: |
      max by (cluster, namespace, job, cassandra_cluster, check, keyspace, table, severity, owner) (
        cassandra_auditor_findings{job=~".*cassandra-auditor.*"} * on (cluster, namespace, job, instance) group_left (cassandra_cluster) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"}
        or cassandra_auditor_findings{job=~".*cassandra-auditor.*"} unless on (cluster, namespace, job, instance) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"})
      or ignoring (owner) table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*"}
        unless on (cluster, namespace, job) cassandra_auditor_last_success_timestamp_seconds{job=~".*cassandra-auditor.*"} > 0
        and on (cluster, namespace, job) last_over_time(cassandra_auditor_build_info{job=~".*cassandra-auditor.*"}[1d])
  - record: table:cassandra_auditor_finding_info:held
    expr: |
      max by (cluster, namespace, job, cassandra_cluster, check, keyspace, table, severity, token, index, confirm) (
        cassandra_auditor_finding_info{job=~".*cassandra-auditor.*"} * on (cluster, namespace, job, instance) group_left (cassandra_cluster) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"}
        or cassandra_auditor_finding_info{job=~".*cassandra-auditor.*"} unless on (cluster, namespace, job, instance) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"})
      or ignoring (token, index, confirm) table:cassandra_auditor_finding_info:held{job=~".*cassandra-auditor.*"}
        unless on (cluster, namespace, job) cassandra_auditor_last_success_timestamp_seconds{job=~".*cassandra-auditor.*"} > 0
        and on (cluster, namespace, job) last_over_time(cassandra_auditor_build_info{job=~".*cassandra-auditor.*"}[1d])
  - record: table:cassandra_auditor_finding_details:held
    expr: |
      max by (cluster, namespace, job, cassandra_cluster, check, keyspace, table, severity, id, kind, column, activity, basis, bound, summary, statement, first_aid, commands) (
        cassandra_auditor_finding_details{job=~".*cassandra-auditor.*"} * on (cluster, namespace, job, instance) group_left (cassandra_cluster) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"}
        or cassandra_auditor_finding_details{job=~".*cassandra-auditor.*"} unless on (cluster, namespace, job, instance) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"})
      or ignoring (id, kind, column, activity, basis, bound, summary, statement, first_aid, commands) table:cassandra_auditor_finding_details:held{job=~".*cassandra-auditor.*"}
        unless on (cluster, namespace, job) cassandra_auditor_last_success_timestamp_seconds{job=~".*cassandra-auditor.*"} > 0
        and on (cluster, namespace, job) last_over_time(cassandra_auditor_build_info{job=~".*cassandra-auditor.*"}[1d])
  - record: table:cassandra_auditor_finding_value:held
    expr: |
      max by (cluster, namespace, job, cassandra_cluster, check, keyspace, table, severity, measure) (
        cassandra_auditor_finding_value{job=~".*cassandra-auditor.*"} * on (cluster, namespace, job, instance) group_left (cassandra_cluster) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"}
        or cassandra_auditor_finding_value{job=~".*cassandra-auditor.*"} unless on (cluster, namespace, job, instance) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"})
      or ignoring (measure) table:cassandra_auditor_finding_value:held{job=~".*cassandra-auditor.*"}
        unless on (cluster, namespace, job) cassandra_auditor_last_success_timestamp_seconds{job=~".*cassandra-auditor.*"} > 0
        and on (cluster, namespace, job) last_over_time(cassandra_auditor_build_info{job=~".*cassandra-auditor.*"}[1d])
  - record: table:cassandra_auditor_finding_limit:held
    expr: |
      max by (cluster, namespace, job, cassandra_cluster, check, keyspace, table, severity, measure) (
        cassandra_auditor_finding_limit{job=~".*cassandra-auditor.*"} * on (cluster, namespace, job, instance) group_left (cassandra_cluster) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"}
        or cassandra_auditor_finding_limit{job=~".*cassandra-auditor.*"} unless on (cluster, namespace, job, instance) cassandra_auditor_cluster_info{job=~".*cassandra-auditor.*"})
      or ignoring (measure) table:cassandra_auditor_finding_limit:held{job=~".*cassandra-auditor.*"}
        unless on (cluster, namespace, job) cassandra_auditor_last_success_timestamp_seconds{job=~".*cassandra-auditor.*"} > 0
        and on (cluster, namespace, job) last_over_time(cassandra_auditor_build_info{job=~".*cassandra-auditor.*"}[1d])
  - alert: CassandraAuditorLargePartition
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="large-partition", severity!="info"}
    annotations:
      summary: A partition is too large.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/large-partition.md
  - alert: CassandraAuditorGrowingPartition
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="growing-partition", severity!="info"}
    annotations:
      summary: A partition will soon be too large.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/growing-partition.md
  - alert: CassandraAuditorHotPartition
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="hot-partition", severity!="info"}
    annotations:
      summary: One partition takes too much of its table's traffic.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/hot-partition.md
  - alert: CassandraAuditorTombstoneBuildup
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="tombstone-buildup", severity!="info"}
    annotations:
      summary: Tombstones have built up in a table.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/tombstone-buildup.md
  - alert: CassandraAuditorViewDrift
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="view-drift", severity!="info"}
    annotations:
      summary: A materialized view disagrees with its base table.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/view-drift.md
  - alert: CassandraAuditorTwinDrift
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="twin-drift", severity!="info"}
    annotations:
      summary: A denormalized table disagrees with its source table.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/twin-drift.md
  - alert: CassandraAuditorIndexHighCardinality
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="index-high-cardinality", severity!="info"}
    annotations:
      summary: An index asks many nodes for few rows.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/index-high-cardinality.md
  - alert: CassandraAuditorIndexLowCardinality
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="index-low-cardinality", severity!="info"}
    annotations:
      summary: One value of an index covers too many rows.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/index-low-cardinality.md
  - alert: CassandraAuditorTtlCompaction
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="ttl-compaction", severity!="info"}
    annotations:
      summary: A table's compaction does not suit its TTL.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/ttl-compaction.md
  - alert: CassandraAuditorReplication
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="replication", severity!="info"}
    annotations:
      summary: A keyspace's replication does not suit the cluster.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/replication.md
  - alert: CassandraAuditorCostlyQuery
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="costly-query", severity!="info"}
    annotations:
      summary: The application keeps running a costly kind of statement.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/costly-query.md
  - alert: CassandraAuditorLargeCell
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="large-cell", severity!="info"}
    annotations:
      summary: One value or collection is too large.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/large-cell.md
  - alert: CassandraAuditorCompactionDebt
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="compaction-debt", severity!="info"}
    annotations:
      summary: Compaction leaves too many SSTables or too much dead data.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/compaction-debt.md
  - alert: CassandraAuditorSchemaDesign
    expr: table:cassandra_auditor_findings:held{job=~".*cassandra-auditor.*", check="schema-design", severity!="info"}
    annotations:
      summary: A table's design will cause trouble as it fills.
      description: |-
        {{- define "amount" -}}
          {{- if match "(^|_)bytes($|_)" .Labels.measure }}{{ humanize .Value }}B
          {{- else if match "(^|_)share($|_)" .Labels.measure }}{{ humanizePercentage .Value }}
          {{- else if lt .Value 100.0 }}{{ printf "%.3g" .Value }}
          {{- else }}{{ $last := `(\d)(\d{3})(,|$)` }}{{ printf "%.0f" .Value
            | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" | reReplaceAll $last "$1,$2$3" }}
          {{- end -}}
        {{- end -}}
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{- $info := $labels }}{{ range query (print "table:cassandra_auditor_finding_info:held" $this) }}{{ $info = .Labels }}{{ end }}
        {{- $details := $labels }}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}{{ $details = .Labels }}{{ end }}
        {{- $labels.keyspace }}{{ with $labels.table }}.{{ . }}{{ end }}
        {{- with $info.index }}, index {{ . }}{{ end }}
        {{- with $info.token }}, token {{ . }}{{ end }}
        {{- with $details.column }}, column {{ . }}{{ end }}
        {{- with $details.kind }} ({{ . }}){{ end }}
        {{- with $details.summary }}: {{ . }}{{ end }}
        {{- range query (print "table:cassandra_auditor_finding_value:held" $this) }}
        {{- $words := .Labels.measure | reReplaceAll "^bytes$" "size" | reReplaceAll "_bytes$" " size"
          | reReplaceAll "_" " " | reReplaceAll "sstable" "SSTable" }}
        {{ printf "%.1s" $words | toUpper }}{{ reReplaceAll "^." "" $words }}:
        {{- if eq $details.basis "estimated" }} about{{ else if eq $details.basis "at-least" }} at least{{ end }} {{ template "amount" . }}
        {{- range query (print "table:cassandra_auditor_finding_limit:held" $this) }}{{ if .Value }}; the {{ or $details.bound "limit" }} is {{ template "amount" . }}{{ end }}{{ end }}.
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
        Report: {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ with $details.id }}#finding-{{ . }}{{ end }}
      report_url: |-
        {{ $this := (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q,check=%q,keyspace=%q,table=%q,severity=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster $labels.check $labels.keyspace $labels.table $labels.severity) -}}
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}{{ range query (print "table:cassandra_auditor_finding_details:held" $this) }}#finding-{{ .Labels.id }}{{ end }}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/checks/schema-design.md
- name: cassandra-auditor.health
  rules:
  - alert: CassandraAuditorDown
    expr: |
      max by (cluster, namespace, job) (last_over_time(up{job=~".*cassandra-auditor.*"}[1d])) unless on (cluster, namespace, job) up{job=~".*cassandra-auditor.*"} == 1
      or absent_over_time(up{job=~".*cassandra-auditor.*"}[1d])
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Prometheus cannot scrape the auditor.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}does not answer. Its open alerts keep firing for a day, and no new fault is found. Look at its log,
        and then at Prometheus''s targets, the network policy and the bearer token.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditordown
  - alert: CassandraAuditorCannotConnect
    expr: |
      max by (cluster, namespace, job) (last_over_time(cassandra_auditor_up{job=~".*cassandra-auditor.*"}[10m])) == 0
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: The auditor cannot reach Cassandra.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}did not reach Cassandra in its last cycle. Its log gives the cause.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorcannotconnect
  - alert: CassandraAuditorStale
    expr: |
      time() - max by (cluster, namespace, job) (last_over_time(cassandra_auditor_last_success_timestamp_seconds{job=~".*cassandra-auditor.*"}[10m]) > 0)
        > 2 * max by (cluster, namespace, job) (last_over_time(cassandra_auditor_schedule_interval_seconds{job=~".*cassandra-auditor.*"}[10m]))
        + 2 * (max by (cluster, namespace, job) (last_over_time(cassandra_auditor_last_cycle_duration_seconds{job=~".*cassandra-auditor.*"}[10m])) or 0 * max by (cluster, namespace, job) (last_over_time(cassandra_auditor_build_info{job=~".*cassandra-auditor.*"}[10m])))
      or 0 * max by (cluster, namespace, job) (last_over_time(cassandra_auditor_build_info{job=~".*cassandra-auditor.*"}[10m]))
        unless on (cluster, namespace, job) last_over_time(cassandra_auditor_last_success_timestamp_seconds{job=~".*cassandra-auditor.*"}[10m]) > 0
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: The auditor's results are out of date.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}has finished no good cycle {{ with $value }}for {{ humanizeDuration . }}{{ else }}yet{{ end }}.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorstale
  - alert: CassandraAuditorBlind
    expr: |
      count by (cluster, namespace, job, check) (max by (cluster, namespace, job, check, keyspace, table) (last_over_time(cassandra_auditor_check_unknown{job=~".*cassandra-auditor.*"}[10m])) == 1)
      or on (cluster, namespace, job) max by (cluster, namespace, job) (last_over_time(cassandra_auditor_unknown_checks{job=~".*cassandra-auditor.*"}[10m])) > 0
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: A check cannot look at some tables.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}cannot run {{ or $labels.check "checks" }} on {{ $value }} table(s). Its report page says why.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorblind
  - alert: CassandraAuditorIncomplete
    expr: |
      max by (cluster, namespace, job) (last_over_time(cassandra_auditor_longest_incomplete_seconds{job=~".*cassandra-auditor.*"}[10m])) > 7 * 86400
        > 2 * max by (cluster, namespace, job) (last_over_time(cassandra_auditor_sweep_interval_seconds{job=~".*cassandra-auditor.*"}[10m]))
        > 2 * max by (cluster, namespace, job) (last_over_time(cassandra_auditor_schedule_interval_seconds{job=~".*cassandra-auditor.*"}[10m]))
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: A check has long been without a whole result.
      description: |-
        {{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}has had no whole, fresh result
        {{- range query (print "topk(1, cassandra_auditor_check_incomplete_seconds" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job) ")") }} of {{ .Labels.check }}
          {{- print " on " .Labels.keyspace }}{{ with .Labels.table }}.{{ . }}{{ end }}
        {{- else }} of some check{{ end }} for {{ humanizeDuration $value }}. Its report page says why.
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorincomplete
  - alert: CassandraAuditorRangesSetAside
    expr: |
      max by (cluster, namespace, job, keyspace, table) (last_over_time(cassandra_auditor_ranges_set_aside{job=~".*cassandra-auditor.*"}[10m])) > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A node went silent or restarted during one of the auditor's reads.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}has set aside {{ $value }} token range(s) of {{ $labels.keyspace }}.{{ $labels.table }}. Unless the
        node was stopped on purpose, look in its log for an OutOfMemoryError or long pauses.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorrangessetaside
  - alert: CassandraAuditorNodesUnreached
    expr: |
      max by (cluster, namespace, job) (last_over_time(cassandra_auditor_nodes_known{job=~".*cassandra-auditor.*"}[10m]) - last_over_time(cassandra_auditor_nodes_reached{job=~".*cassandra-auditor.*"}[10m])) > 0
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: The auditor cannot reach every node.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}cannot reach {{ $value }} node(s), and may miss faults that only they show.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditornodesunreached
  - alert: CassandraAuditorCapped
    expr: |
      max by (cluster, namespace, job) (last_over_time(cassandra_auditor_daily_cap_used_ratio{job=~".*cassandra-auditor.*"}[10m])) >= 1
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: The auditor has spent its daily read budget.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}has read budget.bytes_per_day from at least one node, and has stopped reading rows there.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorcapped
  - alert: CassandraAuditorSeriesDropped
    expr: |
      max by (cluster, namespace, job) (last_over_time(cassandra_auditor_series_dropped{job=~".*cassandra-auditor.*"}[10m])) > 0
    for: 1h
    labels:
      severity: warning
    annotations:
      summary: The auditor leaves series out of its metrics.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}leaves out {{ $value }} series to stay within server.max_series.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorseriesdropped
  - alert: CassandraAuditorSettingsRefused
    expr: |
      max by (cluster, namespace, job) (last_over_time(cassandra_auditor_settings_valid{job=~".*cassandra-auditor.*"}[10m])) == 0
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: The auditor refused its changed settings.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}still runs on its earlier settings, and will not start again until the file is fixed.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorsettingsrefused
  - alert: CassandraAuditorStateUnhealthy
    expr: |
      max by (cluster, namespace, job) (last_over_time(cassandra_auditor_state_healthy{job=~".*cassandra-auditor.*"}[10m])) == 0
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: The auditor's state is damaged or cannot be written.
      description: '{{ or $labels.job "The auditor" }} {{ with $labels.namespace }}in {{ . }} {{ end }}may forget open findings, growth history and the full scan''s position.'
      report_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}
      runbook_url: |-
        {{/* url */}}{{ with query (print "job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q,cassandra_cluster=%q}" $labels.cluster $labels.namespace $labels.job $labels.cassandra_cluster)
          " or on () job:cassandra_auditor_address:held" (printf "{cluster=%q,namespace=%q,job=%q}" $labels.cluster $labels.namespace $labels.job)) }}{{ with first . | label "report_url" }}{{ reReplaceAll "/+$" "" . }}/
        {{- else }}{{ with first . | label "instance" }}http://{{ . }}/{{ end }}{{ end }}{{ end }}{{/* end */}}docs/alerts.md#cassandraauditorstateunhealthy
