# A quick schedule and a low limit, so that a small fault shows at once. Not for a real cluster.
cassandra: {hosts: [cassandra]}
schedule: {every: 1m}
budget: {sweep_every: 1m}
checks:
  large-partition: {max_rows: 1000}
state_dir: /var/lib/cassandra-auditor
