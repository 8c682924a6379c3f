cassandra:
  # The one required value: a contact point, or a list of them. K8ssandra's is <cluster>-<dc>-service.
  hosts: []
  port: 9042
  # Where rows are read. By default, the datacenter of the contact points.
  localDatacenter: ""
  # A Secret with the role to log in as. The key names are K8ssandra's.
  auth:
    existingSecret: ""
    usernameKey: username
    passwordKey: password
  # Naming a Secret turns TLS on. For a client certificate, also set certKey and keyKey (tls.crt, tls.key).
  tls:
    existingSecret: ""
    caKey: ca.crt
    certKey: ""
    keyKey: ""
    # The name in the nodes' certificates.
    serverName: ""
  jolokia:
    enabled: false
    port: 8778
    auth:
      username: ""
      existingSecret: ""
      passwordKey: password
    tls:
      existingSecret: ""
      caKey: ca.crt
  # The agent beside each node, which this chart does not install.
  agent:
    enabled: false
    port: 10143
    token:
      existingSecret: ""
      key: token
    tls:
      existingSecret: ""
      caKey: ca.crt

# The auditor's own HTTP server. Probes and the ServiceMonitor follow these values.
server:
  # Where people open the report, for the links in alerts. By default, the Service's name inside the cluster.
  externalUrl: ""
  tls:
    existingSecret: ""
    certKey: tls.crt
    keyKey: tls.key
  # A bearer token, asked for on every path but /healthz and /readyz.
  token:
    existingSecret: ""
    key: token

# Anything else from the auditor's settings file, under the names it has there.
settings: {}
#  schedule: {every: 15m}
#  budget: {intensity: 0.1}
#  exclude: ["shop.scratch_*"]

image:
  registry: ""
  repository: cassandra-auditor
  # By default, the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
commonLabels: {}

# Open findings, growth history and the sweep's position. Without a claim they last as long as the pod.
persistence:
  enabled: true
  existingClaim: ""
  storageClass: ""
  size: 5Gi

service:
  type: ClusterIP
  port: 10142
  annotations: {}

serviceAccount:
  create: true
  name: ""
  annotations: {}
automountServiceAccountToken: false

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Timings only. Neither probe depends on Cassandra.
livenessProbe:
  initialDelaySeconds: 30
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 4
readinessProbe:
  periodSeconds: 10
  timeoutSeconds: 5

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# Objects to install with the chart. They are rendered as templates.
extraManifests: []

# kube-prometheus-stack picks up only monitors and rules labelled `release: <its release>`.
serviceMonitor:
  enabled: false
  # By default, the release's. The Secrets named under `server` must exist in this namespace too.
  namespace: ""
  additionalLabels: {}
  interval: 1m
  scrapeTimeout: 30s
  # With server.tls, the default trusts that Secret's ca.crt and expects the name <service>.<namespace>.svc.
  tlsConfig: {}
  relabelings: []
  metricRelabelings: []

prometheusRule:
  enabled: false
  namespace: ""
  additionalLabels: {}
  # Where the project's docs/ folder can be read. By default, the auditor serves it.
  runbookBaseUrl: docs
  # Matchers on job, namespace or cluster that pick out this auditor. The default fits the ServiceMonitor.
  selector: ""
  # Labels to put on every alert.
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
  # Rules of your own.
  rules: []

# A ConfigMap for Grafana's sidecar. The dashboards show every auditor, so enable them in one release.
dashboards:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Admits only the HTTP port, and lets out only DNS, CQL, Jolokia and the agents. An empty list of peers means any peer.
networkPolicy:
  enabled: false
  ingressFrom: []
  cassandraPeers: []
  extraEgress: []
