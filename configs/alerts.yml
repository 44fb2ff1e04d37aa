# Sample Prometheus rules for a job named "klamm" that scrapes every broker. docs/monitoring.md explains the metrics.
groups:
  - name: klamm
    rules:
      - alert: KlammBrokerDown
        expr: up{job="klamm"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}

      - alert: KlammNoController
        expr: sum by (job) (klamm_controller_active) != 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The cluster has {{ $value }} controllers. Check the coordination backend."}

      - alert: KlammPartitionsOffline
        expr: max by (job) (klamm_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions have no leader. See: klamm cluster status"}

      - alert: KlammUnderMinISR
        expr: klamm_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} partitions on {{ $labels.instance }} refuse acks=all writes."}

      - alert: KlammDiskOffline
        expr: klamm_disk_online == 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.dir }} on {{ $labels.instance }} has failed."}

      - alert: KlammUnderReplicated
        expr: klamm_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} partitions on {{ $labels.instance }} lack a replica."}

      - alert: KlammISRFlapping
        expr: increase(klamm_isr_changes_total[15m]) > 4 * (klamm_leaders > 0)
        labels: {severity: warning}
        annotations: {summary: "Followers of {{ $labels.instance }} keep leaving and joining the ISR."}

      - alert: KlammCoordinationLost
        expr: klamm_coordination_connected == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} can't reach the cluster's metadata."}

      - alert: KlammDiskFilling
        expr: klamm_disk_free_bytes / klamm_disk_size_bytes < 0.1 or predict_linear(klamm_disk_free_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.dir }} on {{ $labels.instance }} is running out. See: klamm cleanup explain"}

      - alert: KlammCleanupStopped
        expr: klamm_cleanup_unhealthy_topics > 0 or klamm_cleanup_compaction_enabled == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Some topics on {{ $labels.instance }} are not being cleaned. See: klamm cleanup explain"}

      - alert: KlammPluginUnhealthy
        expr: klamm_plugin_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.plugin }} fails on {{ $labels.instance }}. See: klamm plugin list"}

      - alert: KlammConsumerLagging
        expr: klamm_group_lag_seconds > 600
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}."}

      - alert: KlammCertificateExpiring
        expr: klamm_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "A certificate of {{ $labels.listener }} on {{ $labels.instance }} expires within two weeks."}
