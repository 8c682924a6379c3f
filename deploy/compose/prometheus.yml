global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: cassandra-auditor
    static_configs:
      - targets: ["auditor:10142"]
        labels: {report_url: "http://127.0.0.1:10142"}  # where the links in alerts lead
