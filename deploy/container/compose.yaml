# A daemon with Prometheus and Grafana. Every port is published on loopback only.
name: recurd

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  recurd:
    <<: *confined
    image: recurd:0.1.0
    build:
      context: ../../dist
      dockerfile: ../deploy/container/Containerfile
      target: cpu
    command:
      - serve
      - --listen=unix:/run/recurd/recurd.sock
      - --listen=0.0.0.0:7878
      # Before publishing the port beyond loopback, replace this with --tls-cert and --tls-key.
      - --no-tls
      - --http-listen=0.0.0.0:7879
      - --host-memory=${RECURD_MEMORY:-4G}
    mem_limit: ${RECURD_MEMORY:-4G}
    stop_grace_period: 2m
    ports: ["127.0.0.1:7878:7878"]
    volumes: ["state:/var/lib/recurd"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for Grafana's admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/recurd.json
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: [/tmp]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/recurd.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/recurd.yml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/recurd.json:ro
      - grafana:/var/lib/grafana

volumes:
  state:
  prometheus:
  grafana:
