# A throwaway Cassandra node with two faults, and everything that watches it. See docs/deploy.md.
name: cassandra-auditor
services:
  cassandra:
    image: cassandra:5.0
    environment: {MAX_HEAP_SIZE: 1G, HEAP_NEWSIZE: 200M}
    healthcheck:
      test: [CMD, cqlsh, --execute, SELECT key FROM system.local]
      interval: 10s
      retries: 30
  faults:
    image: cassandra:5.0
    entrypoint: [sh, -c, sh /faults.sh > /tmp/faults.cql && cqlsh --file /tmp/faults.cql cassandra]
    volumes: ["./faults.sh:/faults.sh:ro"]
    depends_on:
      cassandra: {condition: service_healthy}
  auditor:
    build: ../..
    command: [serve, --config, /etc/auditor.yaml, --listen, "0.0.0.0:10142"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    volumes: ["./auditor.yaml:/etc/auditor.yaml:ro", "state:/var/lib/cassandra-auditor"]
    ports: ["127.0.0.1:10142:10142"]
    depends_on:
      faults: {condition: service_completed_successfully}
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
    ports: ["127.0.0.1:9090:9090"]
  alertmanager:
    image: prom/alertmanager:v0.28.1
    volumes: ["../prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]
    ports: ["127.0.0.1:9093:9093"]
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/cassandra-auditor-overview.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/auditor.yml:ro
      - ../grafana:/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
volumes:
  state:
