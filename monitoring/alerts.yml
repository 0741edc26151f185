# Prometheus rules. docs/operating.md has the runbook for each.
# Every replica reports the same queues and writes, since they come from the database, so those are taken by `max`.
groups:
  - name: racemark
    rules:
      - alert: RacemarkDown
        expr: absent(racemark_build_info)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No racemark is being scraped, so incidents may get no note."}
      - alert: RacemarkDatabaseDown
        expr: min(racemark_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: racemark cannot reach its database.}
      - alert: RacemarkWebhooksRefused
        expr: sum by (webhook, outcome) (increase(racemark_webhooks_total{outcome!~"accepted|ignored"}[10m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The webhook {{ $labels.webhook }} is refusing requests as {{ $labels.outcome }}."}
      - alert: RacemarkSpansRefused
        expr: |
          sum by (outcome) (increase(racemark_exports_total{outcome!="accepted"}[10m])) > 0
          or sum by (outcome) (increase(racemark_spans_total{outcome="rejected"}[10m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Agents' spans are being refused as {{ $labels.outcome }}, so races may be missed."}
      - alert: RacemarkQueueStuck
        expr: max by (queue) (racemark_queue_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Work in {{ $labels.queue }} has waited over five minutes for a worker."}
      - alert: RacemarkDeliveriesFailing
        expr: |
          sum by (sink) (increase(racemark_deliveries_total{outcome="failed"}[15m])) > 0
          or sum by (sink) (
            racemark_deliveries_total{outcome="failed"} > 0 unless racemark_deliveries_total{outcome="failed"} offset 15m
          )
          or (
            sum by (sink) (increase(racemark_deliveries_total{outcome="retried"}[15m])) > 5
            unless sum by (sink) (increase(racemark_deliveries_total{outcome="delivered"}[15m])) > 0
          )
          or (
            sum by (sink) (increase(racemark_deliveries_total{outcome="retried"}[3h] offset 15m)) > 1
            unless sum by (sink) (increase(racemark_deliveries_total{outcome="delivered"}[195m])) > 0
          )
        labels: {severity: warning}
        annotations: {summary: "Messages are not reaching {{ $labels.sink }}."}
      - alert: RacemarkSourceFailing
        expr: sum by (reason) (increase(racemark_source_failures_total[15m])) > 3
        labels: {severity: warning}
        annotations: {summary: "A trace store is failing ({{ $labels.reason }}), so notes are inconclusive."}
      - alert: RacemarkModelFailing
        expr: |
          sum by (model) (increase(racemark_model_failures_total[1h])) > 3
          and sum by (model) (increase(racemark_model_failures_total[1h]))
            > 0.5 * sum by (model) (increase(racemark_model_requests_total[1h]))
        labels: {severity: info}
        annotations: {summary: "Most answers of {{ $labels.model }} are unusable."}
      - alert: RacemarkInvestigationsFailing
        expr: sum(increase(racemark_investigations_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: An investigation was set aside without a note.}
      - alert: RacemarkTimeUnread
        expr: sum by (work, reason) (increase(racemark_unread_seconds_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.work }} passed over {{ $value | humanizeDuration }} of traces unread ({{ $labels.reason }})."
      - alert: RacemarkSweepBehind
        expr: max by (sweep) (racemark_sweep_overdue_seconds) > 1800
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The sweep {{ $labels.sweep }} is {{ $value | humanizeDuration }} behind."}
      - alert: RacemarkSweepIncomplete
        expr: sum by (sweep) (increase(racemark_sweeps_total{outcome="sampled"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "The sweep {{ $labels.sweep }} could not read all that it looked for."}

  - name: racemark-sequencing
    rules:
      - record: service:racemark_writes_without_read:total
        expr: max by (service) (racemark_writes_without_read_total)
      - record: service:racemark_version_mismatch_rejections:total
        expr: max by (service) (racemark_version_mismatch_rejections_total)
      - record: service:racemark_stale_writes:ratio_rate1w
        expr: |
          max by (service) (increase(racemark_stale_writes_total[1w]))
          / max by (service) (increase(racemark_writes_needing_read_total[1w]))

      # A service's counters appear with its first write, and `increase` would miss what they already hold then.
      - alert: AgentWroteWithoutRead
        expr: |
          max by (service) (increase(racemark_writes_without_read_total[15m])) > 0
          or (
            service:racemark_writes_without_read:total > 0
            unless last_over_time(service:racemark_writes_without_read:total[1d] offset 15m)
          )
        labels: {severity: critical, priority: P1}
        annotations: {summary: "{{ $labels.service }} changed something that it had not read."}
      - alert: AgentVersionMismatch
        expr: |
          max by (service) (increase(racemark_version_mismatch_rejections_total[15m])) > 0
          or (
            service:racemark_version_mismatch_rejections:total > 0
            unless last_over_time(service:racemark_version_mismatch_rejections:total[1d] offset 15m)
          )
        labels: {severity: critical, priority: P1}
        annotations: {summary: "A write by {{ $labels.service }} was refused for its version."}
      - alert: AgentStaleWritesRising
        expr: |
          service:racemark_stale_writes:ratio_rate1w > 0.005
          and service:racemark_stale_writes:ratio_rate1w > 1.5 * service:racemark_stale_writes:ratio_rate1w offset 1w
        for: 1h
        labels: {severity: warning, priority: P2}
        annotations: {summary: "{{ $labels.service }} writes from stale reads more often than in the week before."}

      - alert: AgentReadComplianceLow
        expr: min by (service) (racemark_read_before_write_compliance_rate) < 0.995
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Under 99.5% of the writes by {{ $labels.service }} follow a read."}
      - alert: AgentStaleWriteRateHigh
        expr: max by (service) (racemark_stale_write_rate) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Over 2% of the writes by {{ $labels.service }} are stale."}
      - alert: AgentVersionMismatchSurge
        expr: |
          max by (service) (increase(racemark_version_mismatch_rejections_total[1h])) > 5
          and max by (service) (rate(racemark_version_mismatch_rejections_total[1h]))
            > 3 * max by (service) (rate(racemark_version_mismatch_rejections_total[1d] offset 1h))
        labels: {severity: warning}
        annotations: {summary: "Writes by {{ $labels.service }} are refused three times as often as in the last day."}
      - alert: AgentRollbackRateHigh
        expr: max by (service) (racemark_write_rollback_rate) > 0.03
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Over 3% of the writes by {{ $labels.service }} undo an earlier one."}
