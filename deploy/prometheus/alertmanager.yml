# Routing for the auditor's alerts. Merge it into your own file, and give the receivers your integrations.
route:
  receiver: default
  routes:
    # One page for a table, however many checks object to it.
    - matchers: ['alertname =~ "CassandraAuditor.+"', 'severity = "critical"']
      receiver: pager
      group_by: [cluster, namespace, job, cassandra_cluster, keyspace, table]
      group_wait: 30s
      repeat_interval: 4h
    # One ticket for a kind of fault and an owner, however many tables have it.
    - matchers: ['alertname =~ "CassandraAuditor.+"']
      receiver: tickets
      group_by: [cluster, namespace, job, cassandra_cluster, owner, alertname]
      group_wait: 5m
      group_interval: 1h
      repeat_interval: 3d

inhibit_rules:
  # A page covers the same check's lesser findings in that table.
  - source_matchers: ['alertname =~ "CassandraAuditor.+"', 'severity = "critical"']
    target_matchers: ['alertname =~ "CassandraAuditor.+"', 'severity = "warning"']
    equal: [cluster, namespace, job, cassandra_cluster, alertname, keyspace, table]
  # Report the cause, not what follows from it.
  - source_matchers: ['alertname =~ "CassandraAuditor(Down|CannotConnect)"']
    target_matchers: ['alertname =~ "CassandraAuditor(Stale|Blind|Incomplete|NodesUnreached)"']
    equal: [cluster, namespace, job]

receivers:
  - name: default
  - name: pager
    # pagerduty_configs:
    #   - routing_key_file: /etc/alertmanager/pagerduty-key
  - name: tickets
    # webhook_configs:
    #   - url: https://tickets.example.org/alertmanager
