{{- $hasGpu := gt (int .Values.gpu.count) 0 -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "recurd.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "recurd.name" . }}
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "recurd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "recurd.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ toJson .Values.settings | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- range $field, $value := pick .Values "runtimeClassName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recurd
          {{- $tag := .Values.image.tag | default (print .Chart.AppVersion (ternary "-cuda" "" $hasGpu)) }}
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/recurd/config/recurd.conf
            - --auto-reload
            - --listen=unix:/run/recurd/recurd.sock
            - "--listen={{ .Values.listen.host }}:{{ .Values.listen.port }}"
            - "--http-listen={{ .Values.listen.host }}:{{ .Values.listen.httpPort }}"
            - --state-dir=/var/lib/recurd/state
            - --device={{ .Values.settings.device | default (ternary "cuda" "cpu" $hasGpu) }}
            - --host-memory=$(MEMORY_LIMIT)
            - --tokens=/etc/recurd/tokens/tokens
            - --tls-cert=/etc/recurd/tls/tls.crt
            - --tls-key=/etc/recurd/tls/tls.key
            {{- if .Values.tls.clientCaSecretName }}
            - --tls-client-ca=/etc/recurd/clients/ca.crt
            {{- end }}
          env:
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory}
            # For kubectl exec, which is an admin there.
            - {name: RECURD_ADDRESS, value: "unix:/run/recurd/recurd.sock"}
          ports:
            - {name: grpc, containerPort: {{ .Values.listen.port }}}
            - {name: http, containerPort: {{ .Values.listen.httpPort }}}
          resources:
            requests:
              cpu: {{ quote .Values.cpu }}
              memory: {{ .Values.memory }}
            limits:
              memory: {{ .Values.memory }}
              {{- with .Values.cpuLimit }}
              cpu: {{ quote . }}
              {{- end }}
              {{- if $hasGpu }}
              {{ .Values.gpu.resource }}: {{ .Values.gpu.count }}
              {{- end }}
          # The kubelet's gRPC probes cannot speak TLS.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # With a subPath, the kubelet would never bring a file up to date.
          volumeMounts:
            - {name: state, mountPath: /var/lib/recurd}
            - {name: socket, mountPath: /run/recurd}
            - {name: config, mountPath: /etc/recurd/config, readOnly: true}
            - {name: tokens, mountPath: /etc/recurd/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/recurd/tls, readOnly: true}
            {{- if .Values.tls.clientCaSecretName }}
            - {name: clients, mountPath: /etc/recurd/clients, readOnly: true}
            {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        - name: config
          configMap:
            name: {{ include "recurd.name" . }}
        - name: tokens
          secret:
            secretName: {{ required "Set tokens.secretName to a Secret of USER = TOKEN lines." .Values.tokens.secretName | quote }}
            defaultMode: 0440
            items:
              - {key: {{ quote .Values.tokens.key }}, path: tokens}
        - name: tls
          secret:
            secretName: {{ required "Set tls.secretName to a Secret with tls.crt and tls.key." .Values.tls.secretName | quote }}
            defaultMode: 0440
        {{- with .Values.tls.clientCaSecretName }}
        - name: clients
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
            items:
              - {key: ca.crt, path: ca.crt}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
