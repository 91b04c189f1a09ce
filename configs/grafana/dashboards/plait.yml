apiVersion: 1

providers:
  - name: Plait
    folder: Plait
    type: file
    options:
      path: /etc/grafana/plait
