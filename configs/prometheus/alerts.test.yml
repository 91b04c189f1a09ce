# promtool test rules alerts.test.yml
#
# Each case has a series that must fire and then clear, and most have one that must not fire.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a cluster with no controller pages, and one node that is cut off does not
    interval: 1m
    input_series:
      - { series: 'plait_has_controller{cluster="a", instance="1"}', values: 1 0 0 0 1 }
      - { series: 'plait_partitions_unwritable{cluster="a", instance="1"}', values: 0 4 4 4 0 }
      - { series: 'plait_has_controller{cluster="b", instance="1"}', values: 1 0 0 0 0 }
      - { series: 'plait_has_controller{cluster="b", instance="2"}', values: 1 1 1 1 1 }
      - { series: 'plait_partitions_unwritable{cluster="b", instance="1"}', values: 0 9 9 9 9 }
      - { series: 'plait_partitions_unwritable{cluster="b", instance="2"}', values: 0 0 0 0 0 }
    alert_rule_test:
      - { eval_time: 1m, alertname: PlaitNoController }
      - eval_time: 3m
        alertname: PlaitNoController
        exp_alerts:
          - exp_labels: { severity: page, cluster: a }
            exp_annotations:
              summary: a has no controller
              runbook_url: docs/runbook.md#plaitnocontroller
      - eval_time: 3m
        alertname: PlaitPartitionsUnwritable
        exp_alerts:
          - exp_labels: { severity: page, cluster: a }
            exp_annotations:
              summary: 4 partitions of a take no writes
              runbook_url: docs/runbook.md#plaitpartitionsunwritable
      - { eval_time: 4m, alertname: PlaitNoController }
      - { eval_time: 4m, alertname: PlaitPartitionsUnwritable }

  - name: a disk pages when it is near its reserve, or on its way there
    interval: 1m
    input_series:
      - { series: 'plait_storage_free_bytes{instance="full"}', values: 140x39 900x40 }
      - { series: 'plait_storage_free_bytes{instance="filling"}', values: 490-4x39 330x40 }
      - { series: 'plait_storage_free_bytes{instance="roomy"}', values: 990-4x80 }
      - { series: 'plait_storage_capacity_bytes{instance="full"}', values: 1000x80 }
      - { series: 'plait_storage_capacity_bytes{instance="filling"}', values: 1000x80 }
      - { series: 'plait_storage_capacity_bytes{instance="roomy"}', values: 1000x80 }
      - { series: 'plait_storage_reserve_bytes{instance="full"}', values: 50x80 }
      - { series: 'plait_storage_reserve_bytes{instance="filling"}', values: 50x80 }
      - { series: 'plait_storage_reserve_bytes{instance="roomy"}', values: 50x80 }
    alert_rule_test:
      - eval_time: 30m
        alertname: PlaitDiskNearlyFull
        exp_alerts:
          - exp_labels: { severity: page, instance: full }
            exp_annotations:
              summary: The disk of full is within a tenth of its reserve
              runbook_url: docs/runbook.md#plaitdisknearlyfull
      - eval_time: 30m
        alertname: PlaitDiskFillingFast
        exp_alerts:
          - exp_labels: { severity: page, instance: filling }
            exp_annotations:
              summary: The disk of filling will be down to its reserve within four hours
              runbook_url: docs/runbook.md#plaitdiskfillingfast
      - { eval_time: 75m, alertname: PlaitDiskNearlyFull }
      - { eval_time: 75m, alertname: PlaitDiskFillingFast }

  - name: metrics are absent when there are no targets
    interval: 1m
    input_series:
      - { series: 'up{job="plait", cluster="a"}', values: _x5 1 1 }
    alert_rule_test:
      - eval_time: 4m
        alertname: PlaitMetricsAbsent
        exp_alerts:
          - exp_labels: { severity: page, job: plait }
            exp_annotations: &absent
              summary: Prometheus cannot see Plait, so its other alerts cannot fire
              runbook_url: docs/runbook.md#plaitmetricsabsent
      - { eval_time: 6m, alertname: PlaitMetricsAbsent }

  - name: metrics are absent when no node answers, or the controller does not
    interval: 1m
    input_series:
      - { series: 'up{job="plait", cluster="dark"}', values: 0x4 1 }
      - { series: 'up{job="plait", cluster="mute"}', values: 1x5 }
      - { series: 'plait_has_controller{cluster="mute"}', values: 1x5 }
      - { series: 'kafka_brokers{job="plait-cluster", cluster="mute"}', values: _x5 3 }
      - { series: 'up{job="plait", cluster="leaderless"}', values: 1x5 }
      - { series: 'plait_has_controller{cluster="leaderless"}', values: 0x5 }
    alert_rule_test:
      - eval_time: 4m
        alertname: PlaitMetricsAbsent
        exp_alerts:
          - { exp_labels: { severity: page, cluster: dark }, exp_annotations: *absent }
          - { exp_labels: { severity: page, cluster: mute }, exp_annotations: *absent }
      - { eval_time: 5m, alertname: PlaitMetricsAbsent }

  - name: a node that is down is told from one that is not scraped
    interval: 1m
    input_series:
      - { series: 'plait_node_up{cluster="a", node="1"}', values: 1x8 }
      - { series: 'plait_node_up{cluster="a", node="2"}', values: 0x7 1 }
      - { series: 'up{job="plait", cluster="a", instance="1"}', values: 1x8 }
      - { series: 'up{job="plait", cluster="a", instance="2"}', values: 0x7 1 }
      - { series: 'plait_partitions_under_replicated{cluster="a"}', values: 6x7 0 }
      - { series: 'plait_node_up{cluster="b", node="1", instance="2"}', values: 1x8 }
      - { series: 'plait_node_up{cluster="b", node="1", instance="3"}', values: 1x8 }
      - { series: 'plait_node_up{cluster="b", node="1", instance="cut off"}', values: 0x8 }
      - { series: 'up{job="plait", cluster="b", instance="1"}', values: 0x7 1 }
    alert_rule_test:
      - eval_time: 6m
        alertname: PlaitNodeDown
        exp_alerts:
          - exp_labels: { severity: warning, cluster: a, node: "2" }
            exp_annotations:
              summary: Node 2 of a is down
              runbook_url: docs/runbook.md#plaitnodedown
      - eval_time: 6m
        alertname: PlaitNodeNotScraped
        exp_alerts:
          - exp_labels: { severity: warning, cluster: b }
            exp_annotations:
              summary: A node of b is up, and Prometheus does not scrape it
              runbook_url: docs/runbook.md#plaitnodenotscraped
      - { eval_time: 4m, alertname: PlaitUnderReplicated }
      - eval_time: 6m
        alertname: PlaitUnderReplicated
        exp_alerts:
          - exp_labels: { severity: warning, cluster: a }
            exp_annotations:
              summary: 6 partitions of a have a replica that is down or behind
              runbook_url: docs/runbook.md#plaitunderreplicated
      - { eval_time: 8m, alertname: PlaitNodeDown }
      - { eval_time: 8m, alertname: PlaitNodeNotScraped }
      - { eval_time: 8m, alertname: PlaitUnderReplicated }

  - name: a leader that flaps is told from one that was restarted
    interval: 1m
    input_series:
      - series: kafka_topic_partition_leader{job="plait-cluster", cluster="a", topic="t", partition="0"}
        values: 1 2 1 2 1 2 1x20
      - series: kafka_topic_partition_leader{job="plait-cluster", cluster="a", topic="t", partition="1"}
        values: 2 3 3 2x23
    alert_rule_test:
      - eval_time: 7m
        alertname: PlaitLeadersFlapping
        exp_alerts:
          - exp_labels: { severity: warning, cluster: a }
            exp_annotations:
              summary: 1 partitions of a keep changing their leader
              runbook_url: docs/runbook.md#plaitleadersflapping
      - { eval_time: 25m, alertname: PlaitLeadersFlapping }

  - name: a group is stalled by one partition, and not by being slow or idle
    interval: 1m
    input_series:
      - series: kafka_consumergroup_lag{job="plait-cluster", consumergroup="stuck", topic="t", partition="0"}
        values: 5+5x9 0
      - series: kafka_consumergroup_current_offset{job="plait-cluster", consumergroup="stuck", topic="t", partition="0"}
        values: 7x9 62
      - series: kafka_consumergroup_lag_sum{job="plait-cluster", consumergroup="capped", topic="t"}
        values: 5x9 0
      - series: kafka_consumergroup_current_offset_sum{job="plait-cluster", consumergroup="capped", topic="t"}
        values: 7x9 12
      - series: kafka_consumergroup_lag_sum{job="plait-cluster", consumergroup="slow", topic="t"}
        values: 100+100x10
      - series: kafka_consumergroup_current_offset_sum{job="plait-cluster", consumergroup="slow", topic="t"}
        values: 0+1x10
      - series: kafka_consumergroup_lag_sum{job="plait-cluster", consumergroup="idle", topic="t"}
        values: 0x10
      - series: kafka_consumergroup_current_offset_sum{job="plait-cluster", consumergroup="idle", topic="t"}
        values: 7x10
    alert_rule_test:
      - eval_time: 8m
        alertname: PlaitGroupStalled
        exp_alerts:
          - exp_labels: { severity: warning, consumergroup: stuck, topic: t }
            exp_annotations:
              summary: Group stuck has stopped committing in t, with records unread
              runbook_url: docs/runbook.md#plaitgroupstalled
          - exp_labels: { severity: warning, consumergroup: capped, topic: t }
            exp_annotations:
              summary: Group capped has stopped committing in t, with records unread
              runbook_url: docs/runbook.md#plaitgroupstalled
      - { eval_time: 10m, alertname: PlaitGroupStalled }

  - name: retention nears a group that is behind, however short it is for one that is not
    interval: 1m
    input_series:
      - { series: 'plait_consumergroup_lag_seconds{consumergroup="late", topic="t"}', values: 2640+60x4 0 }
      - series: plait_consumergroup_retention_headroom_seconds{consumergroup="late", topic="t"}
        values: 960-60x4 3600
      - { series: 'plait_consumergroup_lag_seconds{consumergroup="prompt", topic="brief"}', values: 1x5 }
      - series: plait_consumergroup_retention_headroom_seconds{consumergroup="prompt", topic="brief"}
        values: 59x5
    alert_rule_test:
      - { eval_time: 1m, alertname: PlaitRetentionOvertakingGroup }
      - eval_time: 4m
        alertname: PlaitRetentionOvertakingGroup
        exp_alerts:
          - exp_labels: { severity: warning, consumergroup: late, topic: t }
            exp_annotations:
              summary: Retention drops records of t that group late has not read, in 12m 0s
              runbook_url: docs/runbook.md#plaitretentionovertakinggroup
      - { eval_time: 5m, alertname: PlaitRetentionOvertakingGroup }

  - name: a queue that stays held up is told from one that was for a moment
    interval: 1m
    input_series:
      - { series: 'plait_queue_held_up{queue="stuck"}', values: 1x7 0 }
      - { series: 'plait_queue_held_up{queue="briefly"}', values: 0x4 1 1 0 0 }
    alert_rule_test:
      - eval_time: 6m
        alertname: PlaitQueueHeldUp
        exp_alerts:
          - exp_labels: { severity: warning, queue: stuck }
            exp_annotations:
              summary: Queue stuck is held up
              runbook_url: docs/runbook.md#plaitqueueheldup
      - { eval_time: 8m, alertname: PlaitQueueHeldUp }

  - name: records that a queue never finished are reported for an hour
    interval: 1m
    input_series:
      - { series: 'plait_queue_expired_total{job="plait-cluster", queue="late", topic="t"}', values: 0 0 9x70 }
      - { series: 'plait_queue_expired_total{job="plait-cluster", queue="once", topic="t"}', values: 9x72 }
    alert_rule_test:
      - eval_time: 30m
        alertname: PlaitQueueRecordsExpired
        exp_alerts:
          - exp_labels: { severity: warning, queue: late, topic: t }
            exp_annotations:
              summary: Records of t were removed before queue late finished them
              runbook_url: docs/runbook.md#plaitqueuerecordsexpired
      - { eval_time: 70m, alertname: PlaitQueueRecordsExpired }

  - name: damage is reported for an hour, whether it was found at the start or later
    interval: 1m
    input_series:
      - { series: 'plait_storage_damaged_payloads_total{instance="later"}', values: 0 0 1x70 }
      - { series: 'plait_storage_damaged_payloads_total{instance="start"}', values: 0x72 }
      - { series: 'plait_storage_set_aside_total{instance="start"}', values: 1x72 }
      - { series: 'process_start_time_seconds{instance="start"}', values: 0x72 }
      - { series: 'plait_storage_damaged_payloads_total{instance="sound"}', values: 0x72 }
      - { series: 'plait_storage_set_aside_total{instance="sound"}', values: 0x72 }
      - { series: 'process_start_time_seconds{instance="sound"}', values: 0x72 }
    alert_rule_test:
      - eval_time: 30m
        alertname: PlaitDiskDamage
        exp_alerts:
          - exp_labels: { severity: warning, instance: later }
            exp_annotations:
              summary: later has found damage on its disk
              runbook_url: docs/runbook.md#plaitdiskdamage
          - exp_labels: { severity: warning, instance: start }
            exp_annotations:
              summary: start has found damage on its disk
              runbook_url: docs/runbook.md#plaitdiskdamage
      - { eval_time: 70m, alertname: PlaitDiskDamage }

  - name: a certificate is reported from two weeks before it expires until it is renewed
    interval: 1m
    input_series:
      - series: 'plait_tls_certificate_expiry_timestamp_seconds{instance="a", certificate="peer"}'
        values: 1209900x9 63072000x2
    alert_rule_test:
      - { eval_time: 4m, alertname: PlaitCertificateExpiring }
      - eval_time: 8m
        alertname: PlaitCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, certificate: peer }
            exp_annotations:
              summary: The peer certificate of a expires within two weeks
              runbook_url: docs/runbook.md#plaitcertificateexpiring
      - { eval_time: 11m, alertname: PlaitCertificateExpiring }
