{{- if .Values.monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "recurd.metadata" . | nindent 2 }}
    {{- with .Values.monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # This makes job="recurd".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "recurd.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.monitor.interval }}
      # A Pod's address changes at each restart, and its name does not.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
{{- end }}
