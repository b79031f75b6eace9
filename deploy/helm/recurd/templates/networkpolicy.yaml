{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "recurd.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "recurd.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with no peers would admit everyone, so it is left out.
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports: [{port: {{ $.Values.listen.port }}}]
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: {{ $.Values.listen.httpPort }}}]
    {{- end }}
{{- end }}
