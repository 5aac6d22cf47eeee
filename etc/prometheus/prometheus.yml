# A whole config for a Prometheus on the service's host. To add olmwatch to yours, copy the last two entries.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - olmwatch.rules.yml

scrape_configs:
  - job_name: olmwatch # The alerts and the dashboard go by this name.
    static_configs:
      - targets: ["127.0.0.1:5002"] # The service's `listen`.
