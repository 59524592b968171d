# A whole cluster on one machine. See docs/deploy.md.
name: cartage

x-cartage: &cartage
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  env_file:
    - path: stores.env
      required: false
  volumes:
    - jobs:/jobs
    - /var/tmp
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  temporal:
    image: temporalio/temporal:1.7.0
    command: server start-dev --headless --ip 0.0.0.0 --db-filename /home/temporal/temporal.db
    volumes:
      # The image's user can write only to its home.
      - temporal:/home/temporal
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health, --address, "127.0.0.1:7233"]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

  worker:
    <<: *cartage
    command: worker --cluster temporal://temporal:7233/default
    deploy:
      replicas: 3
    # A worker may take 70 seconds to close its segments.
    stop_grace_period: 90s
    depends_on:
      temporal:
        condition: service_healthy

  dashboard:
    <<: *cartage
    command: [serve, "${CARTAGE_JOBS:-/jobs}", --listen, "0.0.0.0:8470", --allow-host, dashboard]
    environment:
      CARTAGE_TOKEN: ${CARTAGE_TOKEN:?set it to a secret of at least 16 characters}
      CARTAGE_WEBHOOK_URL:
    ports: ["127.0.0.1:8470:8470"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets: [cartage_token]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./monitoring/provisioning:/etc/grafana/provisioning:ro
      - ./monitoring/grafana-dashboard.json:/etc/grafana/dashboards/cartage.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

secrets:
  cartage_token:
    environment: CARTAGE_TOKEN

volumes:
  grafana:
  jobs:
  prometheus:
  temporal:
