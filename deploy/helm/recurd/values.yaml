# Daemons share nothing but the Secrets. A job stays on the one that it was given to.
replicas: 1

image:
  repository: recurd
  # By default the chart's version, with -cuda if there are GPUs.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# For each daemon. With a count of 0 it trains on the CPU.
gpu:
  count: 1
  resource: nvidia.com/gpu

# Each daemon's request and limit, and so its budget.
memory: 8Gi
cpu: "2"
# A limit also sets the number of threads on the CPU.
cpuLimit: ""

storage:
  size: 100Gi
  className: ""

# These are read again when they change, without a restart.
tls:
  # A Secret with tls.crt and tls.key, for *.NAME.NAMESPACE.svc. Required.
  secretName: ""
  # A Secret with ca.crt. If given, each client needs a certificate that it has signed.
  clientCaSecretName: ""
tokens:
  # A Secret whose key holds USER = TOKEN lines. Required.
  secretName: ""
  key: tokens
admins: []
# For each user, such as {user-jobs: 4, user-disk: 50G}.
quotas: {}
# Exceptions, such as {user-a: {user-disk: 200G}}.
users: {}

# Any other setting of recurd serve, such as {idle-release: 10m}. A change restarts the daemons.
settings:
  log-format: json

listen:
  # "[::]" on a cluster with IPv6.
  host: 0.0.0.0
  port: 7878
  httpPort: 7879

# A further Service for each daemon, for clients outside the cluster: LoadBalancer or NodePort.
external:
  type: ""
  annotations: {}

# The daemons may open no connection. Each list holds NetworkPolicy peers; an empty one admits none.
networkPolicy:
  enabled: true
  clients:
    - podSelector: {} # the release's namespace
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# A PodMonitor, for the Prometheus Operator.
monitor:
  enabled: false
  interval: 30s
  labels: {}

# For saving every job and workspace.
terminationGracePeriodSeconds: 120
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
