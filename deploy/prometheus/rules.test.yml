# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a page is enough to act on, keeps its identity as the offender and the prose change, and resolves
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", instance="auditor:10142"}', values: 1x30}
      - {series: 'cassandra_auditor_build_info{job="cassandra-auditor", instance="auditor:10142"}', values: 1x30}
      - {series: 'cassandra_auditor_cluster_info{job="cassandra-auditor", instance="auditor:10142", cassandra_cluster="Shop"}', values: 1x30}
      - {series: 'cassandra_auditor_last_success_timestamp_seconds{job="cassandra-auditor", instance="auditor:10142"}', values: _x15 900+60x15}
      - series: cassandra_auditor_findings{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", owner="checkout"}
        values: 1x9 2x9 stale
      - series: cassandra_auditor_finding_info{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", token="-4069959284402364209", confirm="SELECT device FROM shop.events WHERE token(device) = -4069959284402364209 LIMIT 1"}
        values: 1x9 stale
      - series: cassandra_auditor_finding_details{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", id="ffffffffffff", basis="at-least", bound="limit", activity="hit", summary="A partition holds too many rows.", statement="SELECT * FROM shop.events WHERE device = ?", first_aid="Run these on each replica. They cost disk.", commands="nodetool flush shop events\nnodetool compact shop events"}
        values: 1x9 stale
      - series: cassandra_auditor_finding_value{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", measure="rows"}
        values: 1200000x9 stale
      - series: cassandra_auditor_finding_limit{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", measure="rows"}
        values: 100000x9 stale
      - series: cassandra_auditor_finding_info{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", token="7", confirm="SELECT device FROM shop.events WHERE token(device) = 7 LIMIT 1"}
        values: _x10 1x9 stale
      - series: cassandra_auditor_finding_details{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", id="000000000007", basis="estimated", bound="limit", activity="idle", summary="A partition holds too many bytes."}
        values: _x10 1x9 stale
      - series: cassandra_auditor_finding_value{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", measure="bytes"}
        values: _x10 2100000000x9 stale
      - series: cassandra_auditor_finding_limit{job="cassandra-auditor", instance="auditor:10142", check="large-partition", keyspace="shop", table="events", severity="critical", measure="bytes"}
        values: _x10 100000000x9 stale
    alert_rule_test:
      - eval_time: 5m
        alertname: CassandraAuditorLargePartition
        exp_alerts:
          - exp_labels: &page {job: cassandra-auditor, cassandra_cluster: Shop, check: large-partition, keyspace: shop, table: events, severity: critical, owner: checkout}
            exp_annotations:
              summary: A partition is too large.
              report_url: http://auditor:10142/#finding-ffffffffffff
              runbook_url: http://auditor:10142/docs/checks/large-partition.md
              description: |-
                shop.events, token -4069959284402364209: A partition holds too many rows.
                Rows: at least 1,200,000; the limit is 100,000.
                The application is using it now.
                Statement: SELECT * FROM shop.events WHERE device = ?
                First aid: Run these on each replica. They cost disk.
                nodetool flush shop events
                nodetool compact shop events
                To see it: SELECT device FROM shop.events WHERE token(device) = -4069959284402364209 LIMIT 1
                Owner: checkout
                Cluster: Shop
                Report: http://auditor:10142/#finding-ffffffffffff
      - eval_time: 10m # still in the first cycle, while the last findings are held
        alertname: CassandraAuditorLargePartition
        exp_alerts:
          - exp_labels: *page
            exp_annotations:
              summary: A partition is too large.
              report_url: http://auditor:10142/#finding-000000000007
              runbook_url: http://auditor:10142/docs/checks/large-partition.md
              description: |-
                shop.events, token 7: A partition holds too many bytes.
                Size: about 2.1GB; the limit is 100MB.
                It is the worst of 2 findings.
                Its table is idle.
                To see it: SELECT device FROM shop.events WHERE token(device) = 7 LIMIT 1
                Owner: checkout
                Cluster: Shop
                Report: http://auditor:10142/#finding-000000000007
      - {eval_time: 20m, alertname: CassandraAuditorLargePartition, exp_alerts: []}
    promql_expr_test:
      - {expr: 'sum(count_over_time(ALERTS{check="large-partition"}[30m]))', eval_time: 25m, exp_samples: [{labels: "{}", value: 20}]}
      - {expr: 'count(count_over_time(ALERTS{check="large-partition"}[30m]))', eval_time: 25m, exp_samples: [{labels: "{}", value: 1}]}

  - name: two clusters in one job have an alert each, with its own link, by IPv6 or by the target's report_url
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", instance="[fd00::1]:10142"}', values: 1x1}
      - {series: 'cassandra_auditor_cluster_info{job="cassandra-auditor", instance="[fd00::1]:10142", cassandra_cluster="Ann''s \"{{ x }}\""}', values: 1x1}
      - {series: 'cassandra_auditor_findings{job="cassandra-auditor", instance="[fd00::1]:10142", check="replication", keyspace="shop", severity="warning"}', values: 1x1}
      - {series: 'up{job="cassandra-auditor", instance="b", report_url="https://example.org/b/"}', values: 1x1}
      - {series: 'cassandra_auditor_cluster_info{job="cassandra-auditor", instance="b", report_url="https://example.org/b/", cassandra_cluster="B"}', values: 1x1}
      - {series: 'cassandra_auditor_findings{job="cassandra-auditor", instance="b", report_url="https://example.org/b/", check="replication", keyspace="shop", severity="warning"}', values: 1x1}
    alert_rule_test:
      - eval_time: 1m
        alertname: CassandraAuditorReplication
        exp_alerts:
          - exp_labels: {job: cassandra-auditor, cassandra_cluster: 'Ann''s "{{ x }}"', check: replication, keyspace: shop, severity: warning}
            exp_annotations:
              summary: A keyspace's replication does not suit the cluster.
              report_url: http://[fd00::1]:10142/
              runbook_url: http://[fd00::1]:10142/docs/checks/replication.md
              description: "shop\nCluster: Ann's \"{{ x }}\"\nReport: http://[fd00::1]:10142/"
          - exp_labels: {job: cassandra-auditor, cassandra_cluster: B, check: replication, keyspace: shop, severity: warning}
            exp_annotations:
              summary: A keyspace's replication does not suit the cluster.
              report_url: https://example.org/b/
              runbook_url: https://example.org/b/docs/checks/replication.md
              description: "shop\nCluster: B\nReport: https://example.org/b/"

  - name: an alert outlasts an outage and a new pod with no state, and a fixed fault does not come back
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", instance="old"}', values: 1x9 stale}
      - {series: 'up{job="cassandra-auditor", instance="new"}', values: _x120 1x20}
      - {series: 'cassandra_auditor_cluster_info{job="cassandra-auditor", instance="old", cassandra_cluster="Shop"}', values: 1x9 stale}
      - {series: 'cassandra_auditor_cluster_info{job="cassandra-auditor", instance="new", cassandra_cluster="Shop"}', values: _x130 1x10}
      - {series: 'cassandra_auditor_build_info{job="cassandra-auditor", instance="old"}', values: 1x9 stale}
      - {series: 'cassandra_auditor_last_success_timestamp_seconds{job="cassandra-auditor", instance="old"}', values: 1x9 stale}
      - {series: 'cassandra_auditor_build_info{job="cassandra-auditor", instance="new"}', values: _x120 1x20}
      - {series: 'cassandra_auditor_last_success_timestamp_seconds{job="cassandra-auditor", instance="new"}', values: _x120 0x9 7800x10}
      - series: cassandra_auditor_findings{job="cassandra-auditor", instance="old", check="hot-partition", keyspace="shop", table="fixed", severity="warning"}
        values: 1x7 stale
      - series: cassandra_auditor_findings{job="cassandra-auditor", instance="old", check="hot-partition", keyspace="shop", table="Cart", severity="warning"}
        values: 1x9 stale
      - series: cassandra_auditor_finding_info{job="cassandra-auditor", instance="old", check="hot-partition", keyspace="shop", table="Cart", severity="warning", token="42"}
        values: 1x9 stale
      - series: cassandra_auditor_finding_value{job="cassandra-auditor", instance="old", check="hot-partition", keyspace="shop", table="Cart", severity="warning", measure="share"}
        values: 0.9x9 stale
      - series: cassandra_auditor_finding_limit{job="cassandra-auditor", instance="old", check="hot-partition", keyspace="shop", table="Cart", severity="warning", measure="share"}
        values: 0.1x9 stale
    alert_rule_test:
      - eval_time: 10m
        alertname: CassandraAuditorHotPartition
        exp_alerts: &hot
          - exp_labels: &cart {job: cassandra-auditor, cassandra_cluster: Shop, check: hot-partition, keyspace: shop, table: Cart, severity: warning}
            exp_annotations:
              summary: One partition takes too much of its table's traffic.
              report_url: http://old/
              runbook_url: http://old/docs/checks/hot-partition.md
              description: "shop.Cart, token 42\nShare: 90%; the limit is 10%.\nCluster: Shop\nReport: http://old/"
      - {eval_time: 119m, alertname: CassandraAuditorHotPartition, exp_alerts: *hot}
      - eval_time: 129m
        alertname: CassandraAuditorHotPartition
        exp_alerts:
          - exp_labels: *cart
            exp_annotations:
              summary: One partition takes too much of its table's traffic.
              report_url: http://new/
              runbook_url: http://new/docs/checks/hot-partition.md
              description: "shop.Cart, token 42\nShare: 90%; the limit is 10%.\nCluster: Shop\nReport: http://new/"
      - {eval_time: 130m, alertname: CassandraAuditorHotPartition, exp_alerts: []}

  - name: a minimum is called one, and advice is no alert
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", cluster="a", instance="a"}', values: 1x1}
      - {series: 'up{job="cassandra-auditor", cluster="A", instance="another"}', values: 1x1}
      - series: cassandra_auditor_finding_details{job="cassandra-auditor", cluster="a", check="index-high-cardinality", keyspace="shop", table="users", severity="warning", id="1", basis="estimated", bound="minimum", activity="unknown", summary="Few rows."}
        values: 1x1
      - series: cassandra_auditor_findings{job="cassandra-auditor", check="ttl-compaction", keyspace="shop", table="visits", severity="info"}
        values: 1x1
      - series: cassandra_auditor_findings{job="cassandra-auditor", cluster="a", check="index-high-cardinality", keyspace="shop", table="users", severity="warning"}
        values: 1x1
      - series: cassandra_auditor_finding_info{job="cassandra-auditor", cluster="a", check="index-high-cardinality", keyspace="shop", table="users", severity="warning", index="by_email"}
        values: 1x1
      - series: cassandra_auditor_finding_value{job="cassandra-auditor", cluster="a", check="index-high-cardinality", keyspace="shop", table="users", severity="warning", measure="rows_per_value"}
        values: 1.0412x1
      - series: cassandra_auditor_finding_limit{job="cassandra-auditor", cluster="a", check="index-high-cardinality", keyspace="shop", table="users", severity="warning", measure="rows_per_value"}
        values: 10x1
      - series: cassandra_auditor_finding_info{job="cassandra-auditor", cluster="A", check="index-high-cardinality", keyspace="shop", table="users", severity="warning", index="of_another_cluster"}
        values: 1x1
    alert_rule_test:
      - {eval_time: 1m, alertname: CassandraAuditorTtlCompaction, exp_alerts: []}
      - eval_time: 1m
        alertname: CassandraAuditorIndexHighCardinality
        exp_alerts:
          - exp_labels: {job: cassandra-auditor, cluster: a, check: index-high-cardinality, keyspace: shop, table: users, severity: warning}
            exp_annotations:
              summary: An index asks many nodes for few rows.
              report_url: http://a/#finding-1
              runbook_url: http://a/docs/checks/index-high-cardinality.md
              description: "shop.users, index by_email: Few rows.\nRows per value: about 1.04; the minimum is 10.\nReport: http://a/#finding-1"

  - name: a healthy auditor raises nothing, even across a restart
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor"}', values: 1x59 0x4 1x60}
      - {series: 'cassandra_auditor_build_info{job="cassandra-auditor"}', values: 1x59 stale _x4 1x60}
      - {series: 'cassandra_auditor_up{job="cassandra-auditor"}', values: 1x59 stale _x4 0x4 1x55}
      - {series: 'cassandra_auditor_last_success_timestamp_seconds{job="cassandra-auditor"}', values: 1+60x59 stale _x4 0x4 4200+60x55}
      - {series: 'cassandra_auditor_schedule_interval_seconds{job="cassandra-auditor"}', values: 900x125}
      - {series: 'cassandra_auditor_check_unknown{job="cassandra-auditor", check="view-drift"}', values: 0x125}
      - {series: 'cassandra_auditor_unknown_checks{job="cassandra-auditor"}', values: 0x125}
      - {series: 'cassandra_auditor_nodes_known{job="cassandra-auditor"}', values: 3x125}
      - {series: 'cassandra_auditor_nodes_reached{job="cassandra-auditor"}', values: 3x125}
      - {series: 'cassandra_auditor_daily_cap_used_ratio{job="cassandra-auditor"}', values: 0.99x125}
      - {series: 'cassandra_auditor_series_dropped{job="cassandra-auditor"}', values: 0x125}
      - {series: 'cassandra_auditor_settings_valid{job="cassandra-auditor"}', values: 1x125}
      - {series: 'cassandra_auditor_state_healthy{job="cassandra-auditor"}', values: 1x125}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: each ailment of the auditor is a ticket, which a restart does not close
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", instance="a"}', values: 1x89 0x4}
      - {series: 'cassandra_auditor_build_info{job="cassandra-auditor"}', values: 1x89 stale}
      - {series: 'cassandra_auditor_up{job="cassandra-auditor"}', values: 0x89 stale}
      - {series: 'cassandra_auditor_last_success_timestamp_seconds{job="cassandra-auditor"}', values: 60x89 stale}
      - {series: 'cassandra_auditor_schedule_interval_seconds{job="cassandra-auditor"}', values: 900x89 stale}
      - {series: 'cassandra_auditor_last_cycle_duration_seconds{job="cassandra-auditor"}', values: 60x89 stale}
      - {series: 'cassandra_auditor_check_unknown{job="cassandra-auditor", check="view-drift", table="a"}', values: 1x89 stale}
      - {series: 'cassandra_auditor_check_unknown{job="cassandra-auditor", check="view-drift", table="b"}', values: 1x89 stale}
      - {series: 'cassandra_auditor_check_unknown{job="cassandra-auditor", check="view-drift", table="c"}', values: 0x89 stale}
      - {series: 'cassandra_auditor_unknown_checks{job="cassandra-auditor"}', values: 2x89 stale}
      - {series: 'cassandra_auditor_nodes_known{job="cassandra-auditor"}', values: 3x89 stale}
      - {series: 'cassandra_auditor_nodes_reached{job="cassandra-auditor"}', values: 2x89 stale}
      - {series: 'cassandra_auditor_daily_cap_used_ratio{job="cassandra-auditor"}', values: 1x89 stale}
      - {series: 'cassandra_auditor_series_dropped{job="cassandra-auditor"}', values: 12x89 stale}
      - {series: 'cassandra_auditor_settings_valid{job="cassandra-auditor"}', values: 0x89 stale}
      - {series: 'cassandra_auditor_state_healthy{job="cassandra-auditor"}', values: 0x89 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", severity="warning"})
        eval_time: 94m
        exp_samples:
          - {labels: '{alertname="CassandraAuditorCannotConnect"}', value: 1}
          - {labels: '{alertname="CassandraAuditorStale"}', value: 1}
          - {labels: '{alertname="CassandraAuditorBlind"}', value: 1}
          - {labels: '{alertname="CassandraAuditorNodesUnreached"}', value: 1}
          - {labels: '{alertname="CassandraAuditorCapped"}', value: 1}
          - {labels: '{alertname="CassandraAuditorSeriesDropped"}', value: 1}
          - {labels: '{alertname="CassandraAuditorSettingsRefused"}', value: 1}
          - {labels: '{alertname="CassandraAuditorStateUnhealthy"}', value: 1}
    alert_rule_test:
      - eval_time: 61m
        alertname: CassandraAuditorBlind
        exp_alerts:
          - exp_labels: {job: cassandra-auditor, check: view-drift, severity: warning}
            exp_annotations:
              summary: A check cannot look at some tables.
              report_url: http://a/
              runbook_url: http://a/docs/alerts.md#cassandraauditorblind
              description: cassandra-auditor cannot run view-drift on 2 table(s). Its report page says why.
      - {eval_time: 60m, alertname: CassandraAuditorStale, exp_alerts: []}
      - eval_time: 91m
        alertname: CassandraAuditorStale
        exp_alerts:
          - exp_labels: &ticket {job: cassandra-auditor, severity: warning}
            exp_annotations:
              summary: The auditor's results are out of date.
              report_url: http://a/
              runbook_url: http://a/docs/alerts.md#cassandraauditorstale
              description: cassandra-auditor has finished no good cycle for 1h 30m 0s.

  - name: checks that stay incomplete are one ticket, and a sweep of five days or a rare one is none
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", instance="a"}', values: 1x90}
      - {series: 'cassandra_auditor_longest_incomplete_seconds{job="cassandra-auditor"}', values: 777600x69 0x20}
      - {series: 'cassandra_auditor_check_incomplete_seconds{job="cassandra-auditor", check="view-drift", keyspace="shop", table="a"}', values: 777600x64 stale}
      - {series: 'cassandra_auditor_check_incomplete_seconds{job="cassandra-auditor", check="large-partition", keyspace="shop", table="b"}', values: 700000x64 stale}
      - {series: 'cassandra_auditor_sweep_interval_seconds{job="cassandra-auditor"}', values: 86400x90}
      - {series: 'cassandra_auditor_schedule_interval_seconds{job="cassandra-auditor"}', values: 900x90}
      - {series: 'cassandra_auditor_longest_incomplete_seconds{job="large-cassandra-auditor"}', values: 432000x90}
      - {series: 'cassandra_auditor_sweep_interval_seconds{job="large-cassandra-auditor"}', values: 86400x90}
      - {series: 'cassandra_auditor_schedule_interval_seconds{job="large-cassandra-auditor"}', values: 900x90}
      - {series: 'cassandra_auditor_longest_incomplete_seconds{job="monthly-cassandra-auditor"}', values: 2000000x90}
      - {series: 'cassandra_auditor_check_incomplete_seconds{job="monthly-cassandra-auditor", check="twin-drift", keyspace="other", table="c"}', values: 2000000x90}
      - {series: 'cassandra_auditor_sweep_interval_seconds{job="monthly-cassandra-auditor"}', values: 2592000x90}
      - {series: 'cassandra_auditor_schedule_interval_seconds{job="monthly-cassandra-auditor"}', values: 900x90}
      - {series: 'cassandra_auditor_longest_incomplete_seconds{job="weekly-cassandra-auditor"}', values: 777600x90}
      - {series: 'cassandra_auditor_sweep_interval_seconds{job="weekly-cassandra-auditor"}', values: 86400x90}
      - {series: 'cassandra_auditor_schedule_interval_seconds{job="weekly-cassandra-auditor"}', values: 604800x90}
    alert_rule_test:
      - {eval_time: 59m, alertname: CassandraAuditorIncomplete, exp_alerts: []}
      - eval_time: 61m
        alertname: CassandraAuditorIncomplete
        exp_alerts:
          - exp_labels: *ticket
            exp_annotations:
              summary: A check has long been without a whole result.
              report_url: http://a/
              runbook_url: http://a/docs/alerts.md#cassandraauditorincomplete
              description: cassandra-auditor has had no whole, fresh result of view-drift on shop.a for 9d 0h 0m 0s. Its report page says why.
      - eval_time: 67m # the series cap has taken the details
        alertname: CassandraAuditorIncomplete
        exp_alerts:
          - exp_labels: *ticket
            exp_annotations:
              summary: A check has long been without a whole result.
              report_url: http://a/
              runbook_url: http://a/docs/alerts.md#cassandraauditorincomplete
              description: cassandra-auditor has had no whole, fresh result of some check for 9d 0h 0m 0s. Its report page says why.
      - {eval_time: 70m, alertname: CassandraAuditorIncomplete, exp_alerts: []}

  - name: a range that is set aside is a ticket for its table, which outlasts a new pod and resolves
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", instance="a"}', values: 1x90}
      - {series: 'cassandra_auditor_ranges_set_aside{job="cassandra-auditor", instance="old", keyspace="shop", table="events"}', values: 2x9 stale}
      - {series: 'cassandra_auditor_ranges_set_aside{job="cassandra-auditor", instance="new", keyspace="shop", table="events"}', values: _x14 2x15 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: CassandraAuditorRangesSetAside, exp_alerts: []}
      - eval_time: 12m
        alertname: CassandraAuditorRangesSetAside
        exp_alerts: &aside
          - exp_labels: {job: cassandra-auditor, keyspace: shop, table: events, severity: warning}
            exp_annotations:
              summary: A node went silent or restarted during one of the auditor's reads.
              report_url: http://a/
              runbook_url: http://a/docs/alerts.md#cassandraauditorrangessetaside
              description: >-
                cassandra-auditor has set aside 2 token range(s) of shop.events.
                Unless the node was stopped on purpose, look in its log for an OutOfMemoryError or long pauses.
      - {eval_time: 16m, alertname: CassandraAuditorRangesSetAside, exp_alerts: *aside}
      - {eval_time: 41m, alertname: CassandraAuditorRangesSetAside, exp_alerts: []}

  - name: an auditor that has never finished a cycle is stale
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor", instance="a"}', values: 1x90}
      - {series: 'cassandra_auditor_build_info{job="cassandra-auditor"}', values: 1x40}
    alert_rule_test:
      - eval_time: 31m
        alertname: CassandraAuditorStale
        exp_alerts:
          - exp_labels: *ticket
            exp_annotations:
              summary: The auditor's results are out of date.
              report_url: http://a/
              runbook_url: http://a/docs/alerts.md#cassandraauditorstale
              description: cassandra-auditor has finished no good cycle yet.

  - name: an auditor that vanishes is down though another is up, and its findings are held for a day
    interval: 1m
    input_series:
      - {series: 'up{job="cassandra-auditor-other"}', values: 1x1500}
      - {series: 'up{job="cassandra-auditor", instance="a"}', values: 1x9 stale}
      - {series: 'cassandra_auditor_build_info{job="cassandra-auditor"}', values: 1x9 stale}
      - {series: 'cassandra_auditor_findings{job="cassandra-auditor", check="replication", severity="warning"}', values: 1x9 stale}
    alert_rule_test:
      - {eval_time: 20m, alertname: CassandraAuditorDown, exp_alerts: []}
      - eval_time: 26m
        alertname: CassandraAuditorDown
        exp_alerts:
          - exp_labels: *ticket
            exp_annotations:
              summary: Prometheus cannot scrape the auditor.
              report_url: http://a/
              runbook_url: http://a/docs/alerts.md#cassandraauditordown
              description: cassandra-auditor does not answer. Its open alerts keep firing for a day, and no new fault is found. Look at its log, and then at Prometheus's targets, the network policy and the bearer token.
    promql_expr_test:
      - {expr: 'count(ALERTS{check="replication"})', eval_time: 24h, exp_samples: [{labels: "{}", value: 1}]}
      - {expr: 'count(ALERTS{check="replication"})', eval_time: 25h, exp_samples: []}

  - name: an auditor that was never scraped is down
    interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 16m
        alertname: CassandraAuditorDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Prometheus cannot scrape the auditor.
              report_url: ""
              runbook_url: docs/alerts.md#cassandraauditordown
              description: The auditor does not answer. Its open alerts keep firing for a day, and no new fault is found. Look at its log, and then at Prometheus's targets, the network policy and the bearer token.
