# As ../grafana/provisioning/datasources/olmwatch.yml, for compose.yaml, where Prometheus is a host of its own.
apiVersion: 1
datasources:
  - name: olmwatch Prometheus
    uid: olmwatch-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      timeInterval: 15s
