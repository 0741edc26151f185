# Each alert beside a look-alike that must stay quiet. Run by `promtool test rules`.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: the service stops
    interval: 1m
    input_series:
      - {series: 'racemark_build_info', values: 1x20}
      - {series: 'racemark_database_up', values: 1x9 0x10}
    promql_expr_test:
      - expr: count by () (ALERTS{alertname="RacemarkDatabaseDown", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by () (ALERTS{alertname="RacemarkDatabaseDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{}', value: 1}]
      - expr: count by () (ALERTS{alertname="RacemarkDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by () (ALERTS{alertname="RacemarkDown", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{}', value: 1}]
  - name: its parts fail
    interval: 1m
    input_series:
      - {series: 'racemark_webhooks_total{webhook="bad", outcome="unauthentic"}', values: 0+1x30}
      - {series: 'racemark_webhooks_total{webhook="good", outcome="ignored"}', values: 0+1x30}
      - {series: 'racemark_exports_total{outcome="accepted"}', values: 0+9x30}
      - {series: 'racemark_exports_total{outcome="too_large"}', values: 0+1x30}
      - {series: 'racemark_spans_total{outcome="repeated"}', values: 0+9x30}
      - {series: 'racemark_spans_total{outcome="rejected"}', values: 0+1x30}
      - {series: 'racemark_queue_age_seconds{queue="stuck"}', values: 0+60x30}
      - {series: 'racemark_queue_age_seconds{queue="busy"}', values: 200x30}
      - {series: 'racemark_deliveries_total{sink="down", outcome="retried"}', values: 0+1x30}
      - {series: 'racemark_deliveries_total{sink="refusing", outcome="failed"}', values: 0x25 1x5}
      - {series: 'racemark_deliveries_total{sink="flaky", outcome="retried"}', values: 0+1x30}
      - {series: 'racemark_deliveries_total{sink="flaky", outcome="delivered"}', values: 0+1x30}
      - {series: 'racemark_source_failures_total{reason="often"}', values: 0+1x30}
      - {series: 'racemark_source_failures_total{reason="once"}', values: 0x25 1x5}
      - {series: 'racemark_model_failures_total{model="bad"}', values: 0+2x30}
      - {series: 'racemark_model_requests_total{model="bad"}', values: 0+3x30}
      - {series: 'racemark_model_failures_total{model="good"}', values: 0+1x30}
      - {series: 'racemark_model_requests_total{model="good"}', values: 0+9x30}
      - {series: 'racemark_investigations_total{outcome="failed"}', values: 0x25 1x5}
    promql_expr_test:
      - expr: count by (webhook) (ALERTS{alertname="RacemarkWebhooksRefused", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{webhook="bad"}', value: 1}]
      - expr: count by (outcome) (ALERTS{alertname="RacemarkSpansRefused", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{outcome="too_large"}', value: 1}, {labels: '{outcome="rejected"}', value: 1}]
      - expr: count by (queue) (ALERTS{alertname="RacemarkQueueStuck", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{queue="stuck"}', value: 1}]
      - expr: count by (sink) (ALERTS{alertname="RacemarkDeliveriesFailing", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{sink="down"}', value: 1}, {labels: '{sink="refusing"}', value: 1}]
      - expr: count by (reason) (ALERTS{alertname="RacemarkSourceFailing", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{reason="often"}', value: 1}]
      - expr: count by (model) (ALERTS{alertname="RacemarkModelFailing", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{model="bad"}', value: 1}]
      - expr: count by () (ALERTS{alertname="RacemarkInvestigationsFailing", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by () (ALERTS{alertname="RacemarkInvestigationsFailing", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{}', value: 1}]
  - name: a sink fails for hours, and is tried only hourly
    interval: 1h
    input_series:
      - {series: 'racemark_deliveries_total{sink="down", outcome="retried"}', values: 22+1x10}
      - {series: 'racemark_deliveries_total{sink="flaky", outcome="retried"}', values: 22+1x10}
      - {series: 'racemark_deliveries_total{sink="flaky", outcome="delivered"}', values: 0+1x10}
    promql_expr_test:
      - expr: count by (sink) (ALERTS{alertname="RacemarkDeliveriesFailing", alertstate="firing"})
        eval_time: 10h
        exp_samples: [{labels: '{sink="down"}', value: 1}]
  - name: a sink that has left the configuration has no series until its message fails
    interval: 1m
    input_series:
      - {series: 'racemark_deliveries_total{sink="renamed", outcome="failed"}', values: _x25 1x5}
      - {series: 'racemark_deliveries_total{sink="long_ago", outcome="failed"}', values: 1x30}
      - {series: 'racemark_deliveries_total{sink="new", outcome="failed"}', values: _x25 0x5}
    promql_expr_test:
      - expr: count by (sink) (ALERTS{alertname="RacemarkDeliveriesFailing", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{sink="renamed"}', value: 1}]
  - name: sweeps fall behind, and time is passed over
    interval: 1m
    input_series:
      - {series: 'racemark_unread_seconds_total{work="sweeps.lost", reason="too_old"}', values: 0x80 3600x10}
      - {series: 'racemark_unread_seconds_total{work="sweeps.long_ago", reason="too_old"}', values: 3600x90}
      - {series: 'racemark_sweep_overdue_seconds{sweep="slow"}', values: 0+60x90}
      - {series: 'racemark_sweep_overdue_seconds{sweep="caught_up"}', values: 0x70 7200x10 0x10}
      - {series: 'racemark_sweeps_total{sweep="partial", outcome="sampled"}', values: 0x80 1x10}
      - {series: 'racemark_sweeps_total{sweep="whole", outcome="whole"}', values: 0+1x90}
    promql_expr_test:
      - expr: count by (work) (ALERTS{alertname="RacemarkTimeUnread", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{labels: '{work="sweeps.lost"}', value: 1}]
      - expr: count by (sweep) (ALERTS{alertname="RacemarkSweepBehind", alertstate="firing"})
        eval_time: 80m
        exp_samples: [{labels: '{sweep="slow"}', value: 1}]
      - expr: count by (sweep) (ALERTS{alertname="RacemarkSweepIncomplete", alertstate="firing"})
        eval_time: 90m
        exp_samples: [{labels: '{sweep="partial"}', value: 1}]
  - name: one bad write is a P1
    interval: 1m
    input_series:
      - {series: 'racemark_writes_without_read_total{service="rises"}', values: 0x55 1x35}
      - {series: 'racemark_writes_without_read_total{service="first_write"}', values: _x55 1x35}
      - {series: 'racemark_writes_without_read_total{service="long_ago"}', values: 4x90}
      - {series: 'racemark_writes_without_read_total{service="scrape_gap"}', values: 4x20 _x30 4x40}
      - {series: 'racemark_writes_without_read_total{service="clean"}', values: 0x90}
      - {series: 'racemark_version_mismatch_rejections_total{service="rises"}', values: 0x55 1x35}
      - {series: 'racemark_version_mismatch_rejections_total{service="first_write"}', values: _x55 1x35}
      - {series: 'racemark_version_mismatch_rejections_total{service="long_ago"}', values: 4x90}
      - {series: 'racemark_version_mismatch_rejections_total{service="scrape_gap"}', values: 4x20 _x30 4x40}
      - {series: 'racemark_version_mismatch_rejections_total{service="clean"}', values: 0x90}
    promql_expr_test:
      - expr: count by (service) (ALERTS{alertname="AgentWroteWithoutRead", alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{service="rises"}', value: 1}, {labels: '{service="first_write"}', value: 1}]
      - expr: count by (service) (ALERTS{alertname="AgentWroteWithoutRead", alertstate="firing"})
        eval_time: 90m
        exp_samples: []
      - expr: count by (service) (ALERTS{alertname="AgentVersionMismatch", alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{service="rises"}', value: 1}, {labels: '{service="first_write"}', value: 1}]
      - expr: count by (service) (ALERTS{alertname="AgentVersionMismatch", alertstate="firing"})
        eval_time: 90m
        exp_samples: []
  - name: rates cross their thresholds
    interval: 1m
    input_series:
      - {series: 'racemark_read_before_write_compliance_rate{service="past"}', values: 0.994x30}
      - {series: 'racemark_read_before_write_compliance_rate{service="at"}', values: 0.995x30}
      - {series: 'racemark_stale_write_rate{service="past"}', values: 0.021x30}
      - {series: 'racemark_stale_write_rate{service="at"}', values: 0.02x30}
      - {series: 'racemark_write_rollback_rate{service="past"}', values: 0.031x30}
      - {series: 'racemark_write_rollback_rate{service="at"}', values: 0.03x30}
    promql_expr_test:
      - expr: count by (service) (ALERTS{alertname="AgentReadComplianceLow", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{service="past"}', value: 1}]
      - expr: count by (service) (ALERTS{alertname="AgentStaleWriteRateHigh", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{service="past"}', value: 1}]
      - expr: count by (service) (ALERTS{alertname="AgentRollbackRateHigh", alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{service="past"}', value: 1}]
  - name: rejections leave their baseline
    interval: 5m
    input_series:
      - {series: 'racemark_version_mismatch_rejections_total{service="surging"}', values: 0+1x288 298+10x12}
      - {series: 'racemark_version_mismatch_rejections_total{service="steady"}', values: 0+10x301}
    promql_expr_test:
      - expr: count by (service) (ALERTS{alertname="AgentVersionMismatchSurge", alertstate="firing"})
        eval_time: 25h
        exp_samples: [{labels: '{service="surging"}', value: 1}]
  - name: stale writes rise over a week
    interval: 1h
    input_series:
      - {series: 'racemark_writes_needing_read_total{service="rising"}', values: 0+1000x336}
      - {series: 'racemark_writes_needing_read_total{service="steady"}', values: 0+1000x336}
      - {series: 'racemark_writes_needing_read_total{service="tiny"}', values: 0+1000x336}
      - {series: 'racemark_stale_writes_total{service="rising"}', values: 0+5x168 852+12x167}
      - {series: 'racemark_stale_writes_total{service="steady"}', values: 0+12x336}
      - {series: 'racemark_stale_writes_total{service="tiny"}', values: 0+1x168 172+4x167}
    promql_expr_test:
      - expr: count by (service) (ALERTS{alertname="AgentStaleWritesRising", alertstate="firing"})
        eval_time: 14d
        exp_samples: [{labels: '{service="rising"}', value: 1}]
