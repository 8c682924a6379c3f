{{- define "auditor.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* At most 52 characters, as a StatefulSet adds 11 to make a label. */}}
{{- define "auditor.fullname" -}}
{{- $name := include "auditor.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "auditor.selectorLabels" -}}
app.kubernetes.io/name: {{ include "auditor.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "auditor.labels" -}}
{{ include "auditor.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* An object's metadata. Takes the root context and a section of the values, which may be empty. */}}
{{- define "auditor.metadata" -}}
{{- $root := first . }}
{{- $section := last . -}}
name: {{ $section.name | default (include "auditor.fullname" $root) | quote }}
namespace: {{ $section.namespace | default $root.Release.Namespace | quote }}
labels:
  {{- $extra := $section.additionalLabels | default $section.labels | default dict }}
  {{- merge (include "auditor.labels" $root | fromYaml) $extra | toYaml | nindent 2 }}
{{- with $section.annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Where a person opens the report. It ends in a slash. */}}
{{- define "auditor.url" -}}
{{- $scheme := ternary "http" "https" (empty .Values.server.tls.existingSecret) }}
{{- $service := printf "%s://%s.%s.svc:%d" $scheme (include "auditor.fullname" .) .Release.Namespace (int .Values.service.port) }}
{{- .Values.server.externalUrl | default $service | trimSuffix "/" }}/
{{- end }}

{{- define "auditor.image" -}}
{{- $image := .Values.image }}
{{- with $image.registry }}{{ . }}/{{ end }}{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Every setting that names a file, with the Secret and key that fill the file. */}}
{{- define "auditor.secretFiles" -}}
{{- $cassandra := .Values.cassandra }}
{{- $server := .Values.server }}
{{- $all := dict
  "cassandra.username_file" (list $cassandra.auth "usernameKey")
  "cassandra.password_file" (list $cassandra.auth "passwordKey")
  "cassandra.tls.ca_file" (list $cassandra.tls "caKey")
  "cassandra.tls.cert_file" (list $cassandra.tls "certKey")
  "cassandra.tls.key_file" (list $cassandra.tls "keyKey")
  "server.tls.cert_file" (list $server.tls "certKey")
  "server.tls.key_file" (list $server.tls "keyKey")
  "server.token_file" (list $server.token "key")
}}
{{- if $cassandra.jolokia.enabled }}
{{- $_ := set $all "cassandra.jolokia.password_file" (list $cassandra.jolokia.auth "passwordKey") }}
{{- $_ := set $all "cassandra.jolokia.tls.ca_file" (list $cassandra.jolokia.tls "caKey") }}
{{- end }}
{{- if $cassandra.agent.enabled }}
{{- $_ := set $all "cassandra.agent.token_file" (list $cassandra.agent.token "key") }}
{{- $_ := set $all "cassandra.agent.tls.ca_file" (list $cassandra.agent.tls "caKey") }}
{{- end }}
{{- $used := dict }}
{{- range $setting, $source := $all }}
{{- $file := dict "secret" (first $source).existingSecret "key" (get (first $source) (last $source)) }}
{{- if and $file.secret $file.key }}{{ $_ := set $used $setting $file }}{{ end }}
{{- end }}
{{- toYaml $used }}
{{- end }}

{{/* The settings file: `settings`, under what the chart's own values decide. */}}
{{- define "auditor.settings" -}}
{{- $cassandra := .Values.cassandra }}
{{- $own := dict
  "state_dir" "/var/lib/cassandra-auditor"
  "cassandra.hosts" (ternary (list $cassandra.hosts) $cassandra.hosts (kindIs "string" $cassandra.hosts))
  "cassandra.port" $cassandra.port
  "cassandra.local_datacenter" $cassandra.localDatacenter
  "cassandra.tls.server_name" $cassandra.tls.serverName
}}
{{- if $cassandra.jolokia.enabled }}
{{- $_ := set $own "cassandra.jolokia.port" $cassandra.jolokia.port }}
{{- $_ := set $own "cassandra.jolokia.username" $cassandra.jolokia.auth.username }}
{{- end }}
{{- if $cassandra.agent.enabled }}
{{- $_ := set $own "cassandra.agent.port" $cassandra.agent.port }}
{{- end }}
{{- range $setting, $_ := include "auditor.secretFiles" . | fromYaml }}
{{- $_ := set $own $setting (printf "/etc/cassandra-auditor/secrets/%s" $setting) }}
{{- end }}
{{- $settings := deepCopy .Values.settings }}
{{- range $path, $value := $own }}
{{- if $value }}
{{- range splitList "." $path | reverse }}{{ $value = dict . $value }}{{ end }}
{{- $settings = mergeOverwrite $settings $value }}
{{- end }}
{{- end }}
{{- toYaml $settings }}
{{- end }}
