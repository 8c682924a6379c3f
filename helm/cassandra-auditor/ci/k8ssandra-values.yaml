# K8ssandra's cluster "shop", watched by kube-prometheus-stack's release "monitoring".
cassandra:
  hosts: [shop-dc1-service]
  auth: {existingSecret: shop-auditor}
serviceMonitor:
  enabled: true
  additionalLabels: {release: monitoring}
prometheusRule:
  enabled: true
  additionalLabels: {release: monitoring}
dashboards:
  enabled: true
