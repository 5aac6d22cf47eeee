apiVersion: 1
providers:
  - name: olmwatch
    type: file
    options:
      path: /etc/grafana/dashboards/olmwatch # Put olmwatch.json here.
