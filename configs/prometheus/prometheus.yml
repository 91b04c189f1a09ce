# Scrapes the cluster of configs/compose.yml. For your own, change the targets and the label.
# The rules and the dashboards rely on the jobs' names, and on the label `cluster`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: plait
    static_configs: &nodes
      - targets: ["plait1:8080", "plait2:8080", "plait3:8080"]
        labels:
          cluster: plait

  # Every node is asked and only the controller answers, so each series is there once, whichever
  # node is lost.
  - job_name: plait-cluster
    metrics_path: /metrics/cluster
    params:
      if_controller: ["true"]
    static_configs: *nodes
