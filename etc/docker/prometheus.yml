# As ../prometheus/prometheus.yml, for compose.yaml, where the service is a host of its own.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - olmwatch.rules.yml

scrape_configs:
  - job_name: olmwatch
    static_configs:
      - targets: ["olmwatch:5002"]
