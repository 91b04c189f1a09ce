# Each alert has a section in docs/runbook.md. alerts.test.yml has their tests.
groups:
  - name: plait
    rules:
      - alert: PlaitNoController
        expr: max by (cluster) (plait_has_controller) == 0
        for: 1m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.cluster }} has no controller"
          runbook_url: docs/runbook.md#plaitnocontroller

      # A node that is cut off sees every partition without a leader, hence the least of all views.
      - alert: PlaitPartitionsUnwritable
        expr: min by (cluster) (plait_partitions_unwritable) > 0
        for: 1m
        labels:
          severity: page
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.cluster }} take no writes"
          runbook_url: docs/runbook.md#plaitpartitionsunwritable

      - alert: PlaitDiskNearlyFull
        expr: (plait_storage_free_bytes - plait_storage_reserve_bytes) / plait_storage_capacity_bytes < 0.1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "The disk of {{ $labels.instance }} is within a tenth of its reserve"
          runbook_url: docs/runbook.md#plaitdisknearlyfull

      - alert: PlaitDiskFillingFast
        expr: |
          predict_linear(plait_storage_free_bytes[30m], 4 * 3600) < plait_storage_reserve_bytes
          and plait_storage_free_bytes < plait_storage_capacity_bytes / 2
        for: 15m
        labels:
          severity: page
        annotations:
          summary: "The disk of {{ $labels.instance }} will be down to its reserve within four hours"
          runbook_url: docs/runbook.md#plaitdiskfillingfast

      # No targets; no node answers; or there is a controller, and no page of the cluster.
      - alert: PlaitMetricsAbsent
        expr: |
          absent(up{job="plait"})
          or max by (cluster) (up{job="plait"}) == 0
          or (max by (cluster) (plait_has_controller) == 1 unless on (cluster) kafka_brokers{job="plait-cluster"})
        for: 3m
        labels:
          severity: page
        annotations:
          summary: "Prometheus cannot see Plait, so its other alerts cannot fire"
          runbook_url: docs/runbook.md#plaitmetricsabsent

      # Each node gives its view of each. One that is cut off is outvoted.
      - alert: PlaitNodeDown
        expr: avg by (cluster, node) (plait_node_up) <= 0.5
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.node }} of {{ $labels.cluster }} is down"
          runbook_url: docs/runbook.md#plaitnodedown

      - alert: PlaitNodeNotScraped
        expr: count by (cluster) (avg by (cluster, node) (plait_node_up) > 0.5) > sum by (cluster) (up{job="plait"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A node of {{ $labels.cluster }} is up, and Prometheus does not scrape it"
          runbook_url: docs/runbook.md#plaitnodenotscraped

      - alert: PlaitUnderReplicated
        expr: max by (cluster) (plait_partitions_under_replicated) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.cluster }} have a replica that is down or behind"
          runbook_url: docs/runbook.md#plaitunderreplicated

      # A restart of the leader's node is two changes: away, and back.
      - alert: PlaitLeadersFlapping
        expr: |
          count by (cluster) (
            sum by (cluster, topic, partition) (changes(kafka_topic_partition_leader{job="plait-cluster"}[15m])) >= 5
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.cluster }} keep changing their leader"
          runbook_url: docs/runbook.md#plaitleadersflapping

      # The sums are there even for a group whose partitions are past metrics_limit.
      - alert: PlaitGroupStalled
        expr: |
          count by (cluster, consumergroup, topic) (
            (kafka_consumergroup_lag{job="plait-cluster"} > 0 and changes(kafka_consumergroup_current_offset[5m]) == 0)
            or (kafka_consumergroup_lag_sum{job="plait-cluster"} > 0 and changes(kafka_consumergroup_current_offset_sum[5m]) == 0)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.consumergroup }} has stopped committing in {{ $labels.topic }}, with records unread"
          runbook_url: docs/runbook.md#plaitgroupstalled

      # The oldest unread record is three quarters of the way to being dropped.
      - alert: PlaitRetentionOvertakingGroup
        expr: |
          min by (cluster, consumergroup, topic) (
            plait_consumergroup_retention_headroom_seconds <= plait_consumergroup_lag_seconds / 3
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Retention drops records of {{ $labels.topic }} that group {{ $labels.consumergroup }} has not read, in {{ $value | humanizeDuration }}"
          runbook_url: docs/runbook.md#plaitretentionovertakinggroup

      - alert: PlaitQueueHeldUp
        expr: max by (cluster, queue) (plait_queue_held_up) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Queue {{ $labels.queue }} is held up"
          runbook_url: docs/runbook.md#plaitqueueheldup

      - alert: PlaitQueueRecordsExpired
        expr: max by (cluster, queue, topic) (increase(plait_queue_expired_total{job="plait-cluster"}[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Records of {{ $labels.topic }} were removed before queue {{ $labels.queue }} finished them"
          runbook_url: docs/runbook.md#plaitqueuerecordsexpired

      # What a node finds as it starts is counted before its first scrape, and shows as no increase.
      - alert: PlaitDiskDamage
        expr: |
          increase(plait_storage_damaged_payloads_total[1h]) > 0
          or (
            plait_storage_damaged_payloads_total + plait_storage_set_aside_total > 0
            and time() - process_start_time_seconds < 3600
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has found damage on its disk"
          runbook_url: docs/runbook.md#plaitdiskdamage

      - alert: PlaitCertificateExpiring
        expr: plait_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.instance }} expires within two weeks"
          runbook_url: docs/runbook.md#plaitcertificateexpiring
