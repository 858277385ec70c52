# Not yet run by Seatrial's own tests. See docs/upkeep.md.
services:
  seatrial:
    build: .
    environment:
      SEATRIAL_STORE: clickhouse://seatrial:${CLICKHOUSE_PASSWORD:?set CLICKHOUSE_PASSWORD}@clickhouse:8123/seatrial
    ports: ["4317:4317", "4318:4318"]
    depends_on:
      clickhouse: {condition: service_healthy}
    stop_grace_period: 45s
    restart: unless-stopped
  clickhouse:
    image: clickhouse/clickhouse-server:latest
    environment:
      CLICKHOUSE_USER: seatrial
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD}
    volumes: ["clickhouse:/var/lib/clickhouse"]
    ulimits:
      nofile: {soft: 262144, hard: 262144}
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 20
    restart: unless-stopped
volumes:
  clickhouse:
