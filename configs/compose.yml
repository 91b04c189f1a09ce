# Three nodes, Prometheus and Grafana, for trying Plait on one machine:
#
#     docker compose -f configs/compose.yml up --build
#
# Nothing asks for a password, so every port is published on loopback only.
name: plait

x-node: &node
  build:
    context: ..
    dockerfile: configs/Dockerfile
  command: serve
  restart: unless-stopped
  # A node hands its leaderships over before it stops.
  stop_grace_period: 20s

x-settings: &settings
  PLAIT_AUTH: none
  PLAIT_DATA_DIR: /var/lib/plait
  PLAIT_KAFKA_LISTEN: 0.0.0.0:9092
  PLAIT_HTTP_LISTEN: 0.0.0.0:8080
  PLAIT_PEER_LISTEN: 0.0.0.0:7070
  PLAIT_SEEDS: plait1:7070,plait2:7070,plait3:7070

# Clients are told the published addresses, so they run on the host.
services:
  plait1:
    <<: *node
    environment:
      <<: *settings
      PLAIT_NODE_ID: 1
      PLAIT_KAFKA_ADVERTISE: 127.0.0.1:9092
      PLAIT_HTTP_ADVERTISE: 127.0.0.1:8080
      PLAIT_PEER_ADVERTISE: plait1:7070
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:8080:8080"]
    volumes: ["plait1:/var/lib/plait"]

  plait2:
    <<: *node
    environment:
      <<: *settings
      PLAIT_NODE_ID: 2
      PLAIT_KAFKA_ADVERTISE: 127.0.0.1:9093
      PLAIT_HTTP_ADVERTISE: 127.0.0.1:8081
      PLAIT_PEER_ADVERTISE: plait2:7070
    ports: ["127.0.0.1:9093:9092", "127.0.0.1:8081:8080"]
    volumes: ["plait2:/var/lib/plait"]

  plait3:
    <<: *node
    environment:
      <<: *settings
      PLAIT_NODE_ID: 3
      PLAIT_KAFKA_ADVERTISE: 127.0.0.1:9094
      PLAIT_HTTP_ADVERTISE: 127.0.0.1:8082
      PLAIT_PEER_ADVERTISE: plait3:7070
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:8082:8080"]
    volumes: ["plait3:/var/lib/plait"]

  prometheus:
    image: prom/prometheus:v3.4.1
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.0.2
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/plait/overview.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../dashboards:/etc/grafana/plait:ro

volumes:
  plait1:
  plait2:
  plait3:
  prometheus:
