# A training Job with the daemon as its sidecar. It needs Kubernetes 1.29 or later.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 3
  # Only one daemon can hold the state, so the next Pod waits until the last has ended.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    spec:
      restartPolicy: Never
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
        - name: train
          image: recurd-client:0.1.0
          # Kubernetes stops the sidecar when this container exits. So this runs the program, and
          # then waits for any job that it has left unfinished.
          command:
            - python
            - -c
            - |
              import os, runpy, sys
              import recurd

              del sys.argv[0]
              sys.path[0] = os.path.dirname(sys.argv[0])
              try:
                  runpy.run_path(sys.argv[0], run_name="__main__")
              except SystemExit as end:
                  if end.code:
                      raise
              for job in recurd.jobs(unfinished_only=True):
                  job.wait(verbose=2)
            - /program/train.py
            - --epochs=20
            - --output=/results/model.keras
          env:
            - {name: RECURD_ADDRESS, value: "unix:/run/recurd/recurd.sock"}
            # An image built on NVIDIA's would otherwise be given every card of the node.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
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
            - {name: program, mountPath: /program}
            - {name: results, mountPath: /results}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: program, configMap: {name: train}}
        - {name: state, persistentVolumeClaim: {claimName: train-state}}
        - {name: results, persistentVolumeClaim: {claimName: train-results}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: train
data:
  train.py: |
    import argparse

    import numpy as np
    import recurd as keras

    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--output")
    arguments = parser.parse_args()

    x = np.random.default_rng(0).standard_normal((256, 20, 1), dtype="float32")
    model = keras.Sequential([keras.Input((20, 1)), keras.layers.LSTM(16), keras.layers.Dense(1)])
    model.compile("adam", "mse")

    # In a Pod that replaces another, this attaches to the job, which goes on from its checkpoint.
    job = model.submit(x, x.mean(axis=1), name="train", epochs=arguments.epochs)
    job.wait(verbose=2)
    job.model().save(arguments.output)
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: train-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: train-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
