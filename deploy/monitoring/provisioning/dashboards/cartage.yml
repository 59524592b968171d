apiVersion: 1
providers:
  - name: cartage
    type: file
    options:
      path: /etc/grafana/dashboards
