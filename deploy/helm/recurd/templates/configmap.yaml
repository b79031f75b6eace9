{{- range list "listen" "http-listen" "state-dir" "host-memory" "tokens" "admin" "tls-cert" "tls-key" "tls-client-ca" "no-tls" "auto-reload" }}
{{- if hasKey $.Values.settings . }}
{{- fail (printf "settings.%s is set by the chart. Use the value that values.yaml has for it." .) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "recurd.metadata" . | nindent 2 }}
data:
  recurd.conf: |
    {{- range .Values.admins }}
    admin = {{ . }}
    {{- end }}
    {{- include "recurd.lines" (merge (dict) .Values.quotas .Values.settings) | nindent 4 }}
    {{- range $user, $quotas := .Values.users }}
    [user {{ $user }}]
    {{- include "recurd.lines" $quotas | nindent 4 }}
    {{- end }}
