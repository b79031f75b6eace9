apiVersion: 1
providers:
  - name: recurd
    type: file
    options:
      path: /etc/grafana/dashboards
