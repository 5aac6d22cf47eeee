# Leave this file out if Grafana has your Prometheus already: the dashboard lets you choose.
apiVersion: 1
datasources:
  - name: olmwatch Prometheus
    uid: olmwatch-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s # The scrape interval, from which Grafana works out the span of each rate.
