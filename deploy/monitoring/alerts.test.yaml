rule_files: [alerts.yaml]
tests:
  - name: refusals are unusual only if they are many, and well above the usual share
    interval: 1m
    input_series:
      - {series: 'ratelimitd_decisions_total{job="surge", code="ok"}', values: 0+600x200}
      - {series: 'ratelimitd_decisions_total{job="surge", code="over_limit"}', values: 0x120 600+600x80}
      - {series: 'ratelimitd_decisions_total{job="always", code="ok"}', values: 0+600x200}
      - {series: 'ratelimitd_decisions_total{job="always", code="over_limit"}', values: 0+600x200}
      - {series: 'ratelimitd_decisions_total{job="quiet", code="ok"}', values: 0+6x200}
      - {series: 'ratelimitd_decisions_total{job="quiet", code="over_limit"}', values: 0x120 6+6x80}
    alert_rule_test:
      - {eval_time: 125m, alertname: RatelimitdRefusalsHigh}
      - eval_time: 140m
        alertname: RatelimitdRefusalsHigh
        exp_alerts:
          - exp_labels: {job: surge, severity: warning}
            exp_annotations: {summary: "50% of calls are refused. `ratelimitd refused` shows whose."}

  - name: drift fires if it lasts, and not for a stray call or for a value that has no rule
    interval: 1m
    input_series:
      - {series: 'ratelimitd_unmatched_total{domain="renamed", reason="no_rule", instance="a"}', values: 0+2x20}
      - {series: 'ratelimitd_unmatched_total{domain="renamed", reason="no_rule", instance="b"}', values: 0+2x20}
      - {series: 'ratelimitd_unmatched_total{domain="stray", reason="no_rule"}', values: 0x10 1x10}
      - {series: 'ratelimitd_unmatched_total{domain="meant", reason="no_rule_for_value"}', values: 0+600x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: RatelimitdUnmatched}
      - eval_time: 14m
        alertname: RatelimitdUnmatched
        exp_alerts:
          - exp_labels: {domain: renamed, reason: no_rule, severity: warning}
            exp_annotations:
              summary: "Calls to renamed miss the rules (no_rule), and may not be limited. The log and `ratelimitd unmatched` say more."

  - name: a store is degraded if it stays down or slow, and not after a blip
    interval: 1m
    input_series:
      - {series: 'ratelimitd_store_degraded{instance="down"}', values: 0x4 1x10}
      - {series: 'ratelimitd_store_degraded{instance="blip"}', values: 0x8 1 0x5}
      - {series: 'ratelimitd_store_fallbacks_total{instance="blip"}', values: 0x8 100x6}
      - {series: 'ratelimitd_decisions_total{instance="blip", code="ok"}', values: 0+600x15}
      - {series: 'ratelimitd_store_fallbacks_total{instance="slow"}', values: 0+60x15}
      - {series: 'ratelimitd_decisions_total{instance="slow", code="ok"}', values: 0+600x15}
    alert_rule_test:
      - eval_time: 10m
        alertname: RatelimitdStoreDegraded
        exp_alerts:
          - exp_labels: {instance: down, severity: critical}
            exp_annotations: {summary: "down decides calls without Redis, so its limits are not shared."}
          - exp_labels: {instance: slow, severity: critical}
            exp_annotations: {summary: "slow decides calls without Redis, so its limits are not shared."}

  - name: a Redis that stays nearly full fires once, however many replicas see it
    interval: 1m
    input_series:
      - {series: 'ratelimitd_store_memory_ratio{job="full", instance="a"}', values: 0.95x10}
      - {series: 'ratelimitd_store_memory_ratio{job="full", instance="b"}', values: 0.94x10}
      - {series: 'ratelimitd_store_memory_ratio{job="peak"}', values: 0.5x7 0.95x2}
      - {series: 'ratelimitd_store_memory_ratio{job="roomy"}', values: 0.85x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: RatelimitdStoreNearlyFull
        exp_alerts:
          - exp_labels: {job: full, severity: warning}
            exp_annotations: {summary: "Redis uses 95% of maxmemory, past which it evicts counters or refuses to count."}

  - name: evictions fire until they have stopped for ten minutes
    interval: 1m
    input_series:
      - {series: 'ratelimitd_store_evictions_total{job="evicting"}', values: 0x4 30x20}
      - {series: 'ratelimitd_store_evictions_total{job="earlier"}', values: 30x25}
    alert_rule_test:
      - eval_time: 6m
        alertname: RatelimitdStoreEvicting
        exp_alerts:
          - exp_labels: {job: evicting, severity: warning}
            exp_annotations: {summary: "Redis evicts keys, and not every evicted counter can be put back. Raise its maxmemory."}
      - {eval_time: 16m, alertname: RatelimitdStoreEvicting}

  - name: a failed reload fires until the rules are corrected
    interval: 1m
    input_series:
      - {series: 'ratelimitd_last_reload_successful{instance="a"}', values: 1 0x5 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: RatelimitdReloadFailed
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a refused its newest rules. Its status page and log say why."}
      - {eval_time: 8m, alertname: RatelimitdReloadFailed}

  - name: a broken domain fires once for all replicas, under its own name
    interval: 1m
    input_series:
      - {series: 'ratelimitd_last_reload_successful{instance="a"}', values: 1 0x5 1x5}
      - {series: 'ratelimitd_domain_broken{instance="a", domain="search"}', values: 0 1x5 0x5}
      - {series: 'ratelimitd_domain_broken{instance="b", domain="search"}', values: 0 1x5 0x5}
      - {series: 'ratelimitd_domain_broken{instance="a", domain="payments"}', values: 0x11}
      - {series: 'ratelimitd_domain_prevents_start{instance="a", domain="search"}', values: 0x11}
      - {series: 'ratelimitd_domain_prevents_start{instance="b", domain="ads"}', values: 0 1x5 0x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: RatelimitdDomainBroken
        exp_alerts:
          - exp_labels: {domain: search, severity: warning}
            exp_annotations: {summary: "The newest rules of search are refused. The status page and the log say why."}
      - eval_time: 5m
        alertname: RatelimitdCannotStart
        exp_alerts:
          - exp_labels: {domain: ads, severity: critical}
            exp_annotations: {summary: "ads is broken and has no last good rules, so no replica can start. Mend or remove its file."}
      - {eval_time: 5m, alertname: RatelimitdReloadFailed}
      - {eval_time: 8m, alertname: RatelimitdDomainBroken}
      - {eval_time: 8m, alertname: RatelimitdCannotStart}

  - name: counters are near the cap above nine tenths of it
    interval: 1m
    input_series:
      - {series: 'ratelimitd_counters{instance="a"}', values: 900x9 950x10}
      - {series: 'ratelimitd_max_counters{instance="a"}', values: 1000x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: RatelimitdCountersNearCap}
      - eval_time: 16m
        alertname: RatelimitdCountersNearCap
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a holds 95% of --max-counters, past which live counters are dropped."}

  - name: a queue is unavailable if it fails most of the time
    interval: 1m
    input_series:
      - {series: 'ratelimitd_overflow_unavailable{instance="a"}', values: 1 1 1 0 1 1 1 1 0 1 1}
      - {series: 'ratelimitd_overflow_unavailable{instance="b"}', values: 0 0 0 0 0 0 0 0 0 1 1}
    alert_rule_test:
      - eval_time: 10m
        alertname: RatelimitdQueueUnavailable
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a cannot use its queue, so it refuses calls without keeping them."}

  - name: a queue backs up if calls grow old in it and it does not drain
    interval: 1m
    input_series:
      - {series: 'ratelimitd_overflow_depth{job="growing", instance="a"}', values: 0+10x40}
      - {series: 'ratelimitd_overflow_oldest_age_seconds{job="growing", instance="a"}', values: 0+60x40}
      - {series: 'ratelimitd_overflow_depth{job="growing", instance="b"}', values: 0+10x40}
      - {series: 'ratelimitd_overflow_oldest_age_seconds{job="growing", instance="b"}', values: 0+60x40}
      - {series: 'ratelimitd_overflow_depth{job="draining"}', values: 1000-10x40}
      - {series: 'ratelimitd_overflow_oldest_age_seconds{job="draining"}', values: 0+60x40}
      - {series: 'ratelimitd_overflow_depth{job="brisk"}', values: 500x40}
      - {series: 'ratelimitd_overflow_oldest_age_seconds{job="brisk"}', values: 5x40}
    alert_rule_test:
      - eval_time: 30m
        alertname: RatelimitdQueueBackingUp
        exp_alerts:
          - exp_labels: {job: growing, severity: warning}
            exp_annotations: {summary: "300 calls wait in the overflow queue, and it is not draining."}
