apiVersion: 1
providers:
  - {name: cassandra-auditor, type: file, options: {path: /dashboards}}
