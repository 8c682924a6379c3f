cassandra:
  hosts: [a.cassandra.example.org, b.cassandra.example.org]
  port: 9142
  localDatacenter: analytics
  auth: {existingSecret: shop-auditor}
  tls: {existingSecret: shop-tls, certKey: tls.crt, keyKey: tls.key, serverName: cassandra.example.org}
  jolokia:
    enabled: true
    auth: {username: auditor, existingSecret: jolokia}
    tls: {existingSecret: shop-tls}
  agent:
    enabled: true
    token: {existingSecret: agent-token}
    tls: {existingSecret: shop-tls}
server:
  externalUrl: https://tools.example.org/auditor
  tls: {existingSecret: auditor-tls}
  token: {existingSecret: auditor-token}
settings:
  schedule: {cron: "0 3 * * sun"}
  budget: {intensity: 0.05, bytes_per_day: 5GB}
  exclude: ["shop.scratch_*"]
  checks:
    large-partition: {max_rows: 2000000}
    replication: {enabled: false}
  silences:
    - {check: large-partition, table: shop.events, token: "-4069959284402364209", until: 2099-06-01, reason: being migrated}
  server: {max_series: 5000}
image: {registry: registry.example.org, tag: "1.0"}
imagePullSecrets: [{name: registry}]
commonLabels: {team: storage}
persistence: {storageClass: fast, size: 1Gi}
service: {port: 80, annotations: {example.org/owner: storage}}
serviceAccount: {name: scanner}
podAnnotations: {example.org/owner: storage}
podLabels: {tier: monitoring}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: monitoring, operator: Exists}]
extraEnv: [{name: TZ, value: Europe/Paris}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
extraManifests:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}-notes"}}
serviceMonitor:
  enabled: true
  relabelings: [{targetLabel: cluster, replacement: shop}]
prometheusRule:
  enabled: true
  runbookBaseUrl: https://wiki.example.org/cassandra-auditor/
  alertLabels: {team: storage}
  disabled: [CassandraAuditorReplication]
  rules:
    - {alert: ShopHasFindings, expr: 'cassandra_auditor_findings{keyspace="shop"} > 5'}
dashboards:
  enabled: true
  annotations: {grafana_folder: Cassandra}
networkPolicy:
  enabled: true
  ingressFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  cassandraPeers: [{podSelector: {matchLabels: {cassandra.datastax.com/cluster: shop}}}]
  extraEgress: [{ports: [{port: 8786}]}]
