# It only gives each Pod a name. Nothing may balance calls over daemons: a model lives on one.
apiVersion: v1
kind: Service
metadata: {{- include "recurd.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A client that waits for a daemon to come back then meets no cached "no such name".
  publishNotReadyAddresses: true
  selector: {{- include "recurd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.listen.port }}, targetPort: grpc}
{{- if .Values.external.type }}
{{- range until (int .Values.replicas) }}
{{- $pod := printf "%s-%d" (include "recurd.name" $) . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $pod }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "recurd.labels" $ | nindent 4 }}
  annotations: {{ toJson $.Values.external.annotations }}
spec:
  type: {{ $.Values.external.type }}
  # So that the network policy sees a client's own address.
  externalTrafficPolicy: Local
  selector:
    statefulset.kubernetes.io/pod-name: {{ $pod }}
  ports:
    - {name: grpc, port: {{ $.Values.listen.port }}, targetPort: grpc}
{{- end }}
{{- end }}
