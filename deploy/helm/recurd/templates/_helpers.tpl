{{/* A Pod's revision label adds 11 characters to this, and may have 63. */}}
{{- define "recurd.name" -}}
{{- $name := ternary .Release.Name (printf "%s-recurd" .Release.Name) (contains "recurd" .Release.Name) -}}
{{- if gt (len $name) 52 -}}
{{- fail (printf "The name %s has more than 52 characters. Choose a shorter release name." $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "recurd.selector" -}}
app.kubernetes.io/name: recurd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "recurd.labels" -}}
{{ include "recurd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "recurd.metadata" -}}
name: {{ include "recurd.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "recurd.labels" . | nindent 2 }}
{{- end -}}

{{/* Lines of the config file. Printed plainly, a large number would have an exponent. */}}
{{- define "recurd.lines" -}}
{{- range $name, $value := . }}
{{ $name }} = {{ toJson $value }}
{{- end }}
{{- end -}}
