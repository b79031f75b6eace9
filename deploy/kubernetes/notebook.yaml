# JupyterLab with the daemon as its sidecar. It needs Kubernetes 1.29 or later.
# Jupyter listens on the Pod's loopback, for kubectl port-forward, and logs its token.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notebook
spec:
  serviceName: notebook
  selector:
    matchLabels: {app.kubernetes.io/name: recurd-notebook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: recurd-notebook}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # As process 1, a program without a handler would ignore SIGTERM and use up the grace period,
      # and the sidecar, which is stopped last, would have no time to save.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: recurd
          image: recurd:0.1.0-cuda
          restartPolicy: Always # this makes it a sidecar
          args:
            - serve
            - --listen=unix:/run/recurd/recurd.sock
            - --state-dir=/var/lib/recurd/state
            - --device=cuda
            - --host-memory=$(MEMORY_LIMIT)
          env:
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi, nvidia.com/gpu: 1}
          # The kubelet's own probes cannot reach a unix socket. There is no readiness probe,
          # since a sidecar's would count for the whole Pod.
          startupProbe:
            exec:
              command: [recurd, health, --address=unix:/run/recurd/recurd.sock]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            exec:
              command: [recurd, health, --address=unix:/run/recurd/recurd.sock]
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/recurd}
            - {name: state, mountPath: /var/lib/recurd}
      containers:
        - name: notebook
          image: recurd-notebook:0.1.0
          command: [jupyter, lab, --no-browser, --ip=127.0.0.1, --port=8888]
          env:
            - {name: RECURD_ADDRESS, value: "unix:/run/recurd/recurd.sock"}
            # An image built on NVIDIA's would otherwise be given every card of the node.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            # Its tokens and keys stay off the volume that lasts.
            - {name: JUPYTER_RUNTIME_DIR, value: /tmp/jupyter}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/recurd, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: home, mountPath: /home/user}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
