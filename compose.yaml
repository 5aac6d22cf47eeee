# The service, with Prometheus and Grafana. docs/docker.md says what to put in .env, and what has not been tried.
name: olmwatch

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # It rotates. The default one fills the disk.

services:
  olmwatch:
    <<: *confined
    build:
      context: .
      target: cpu
      args:
        UID: ${OCR_UID:-1000}
        GID: ${OCR_GID:-1000}
    init: true # Reaps what a killed vLLM leaves behind.
    stop_grace_period: 30s
    read_only: true
    environment:
      OLMWATCH_HTTP__TOKENS: ${OCR_TOKEN:?put one in .env. Make it with openssl rand -hex 24}
    ports:
      - "${OCR_ADDRESS:-127.0.0.1}:5002:5002"
    volumes:
      - type: bind
        source: ${OCR_FOLDER:?name in .env the folder that is to hold inbox and outbox}
        target: /data
        bind:
          create_host_path: false # It would belong to root.
      - state:/var/lib/olmwatch
      - cache:/var/cache/olmwatch
    tmpfs:
      - /tmp:exec

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./etc/docker/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./etc/prometheus/olmwatch.rules.yml:/etc/prometheus/olmwatch.rules.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put one in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    ports:
      - "127.0.0.1:3000:3000"
    volumes:
      - ./etc/docker/grafana-datasource.yml:/etc/grafana/provisioning/datasources/olmwatch.yml:ro
      - ./etc/grafana/provisioning/dashboards/olmwatch.yml:/etc/grafana/provisioning/dashboards/olmwatch.yml:ro
      - ./etc/grafana/olmwatch.json:/etc/grafana/dashboards/olmwatch/olmwatch.json:ro
      - grafana:/var/lib/grafana

volumes:
  state:
  cache:
  prometheus:
  grafana:
