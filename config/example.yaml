# Every key is optional, and docs/settings.md lists them all.
# Check a file with: cassandra-auditor check-config --config FILE

cassandra:
  hosts: [127.0.0.1]                # contact points; the other nodes are discovered
  port: 9042
  # local_datacenter: analytics     # where rows are read; by default, that of the contact points
  # username: auditor               # needs SELECT only; `doctor` prints the grants
  # password_file: /run/secrets/cassandra-password
  # tls:
  #   ca_file: /etc/cassandra-auditor/ca.pem
  #   server_name: cassandra.example.org   # when the certificates do not list the nodes' addresses
  # translate:                      # where nodes are reached, if not at their own addresses
  #   10.0.0.1: gateway.example.org:9142
  # jolokia: {port: 8778}           # names hot keys sooner, and on versions before 4.1
  # agent: {port: 10143}            # names giants in seconds, from the SSTable indexes

schedule:
  every: 15m
  # cron: "0 3 * * sun"             # instead of `every`; in UTC

budget:
  intensity: 0.1                    # share of each node's time, and less while it is busy; 0 reads no user rows
  time_limit: 5m                    # for each cycle
  bytes_per_day: 20GB               # data walked on each node
  sweep_every: 1d                   # a table's sweep starts no more often

# Without `include`, every table outside the system keyspaces is audited.
# include: ["shop.*"]
exclude: ["*.scratch_*"]

# Limits for every table.
checks:
  large-partition:
    max_rows: 100000
    max_bytes: 100MB
  hot-partition:
    min_share: 0.1

# Limits for some tables.
tables:
  shop.events:
    large-partition: {max_rows: 500000}
  "archive.*":
    growing-partition: {enabled: false}

# Tables that the application keeps as copies of one another.
# twins:
#   - source: shop.orders
#     copy: shop.orders_by_customer
#     rename: {id: order_id}

# A silenced finding is still measured, but raises no alert until the end of that day.
silences:
  - check: large-partition
    table: shop.audit_log
    until: 2027-06-01
    reason: being migrated

server:
  listen: "127.0.0.1:10142"
  show_keys: false                  # keys are personal data, so the daemon shows tokens

# state_dir: /var/lib/cassandra-auditor   # lets a restart resume its sweeps
