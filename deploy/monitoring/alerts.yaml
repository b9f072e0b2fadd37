# Prometheus alerting rules. `promtool test rules alerts.test.yaml` tests them.
groups:
  - name: ratelimitd
    rules:
      # Unusual means over a tenth of calls, and over three times the share of the day before the last hour.
      - alert: RatelimitdRefusalsHigh
        expr: |
          (
            sum by (namespace, job) (rate(ratelimitd_decisions_total{code="over_limit"}[5m]))
            / sum by (namespace, job) (rate(ratelimitd_decisions_total[5m])) > 0.1
          )
          and sum by (namespace, job) (rate(ratelimitd_decisions_total{code="over_limit"}[5m])) > 1
          unless (
            sum by (namespace, job) (rate(ratelimitd_decisions_total{code="over_limit"}[5m]))
            / sum by (namespace, job) (rate(ratelimitd_decisions_total[5m]))
            <= 3 * sum by (namespace, job) (rate(ratelimitd_decisions_total{code="over_limit"}[1d] offset 1h))
            / sum by (namespace, job) (rate(ratelimitd_decisions_total[1d] offset 1h))
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are refused. `ratelimitd refused` shows whose."

      # A value that has no rule is left out, since rules often limit only some values of a key.
      - alert: RatelimitdUnmatched
        expr: sum by (namespace, job, domain, reason) (rate(ratelimitd_unmatched_total{reason!="no_rule_for_value"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.domain }} miss the rules ({{ $labels.reason }}), and may not be limited. The log and `ratelimitd unmatched` say more."

      # The second half catches a Redis that is up, but often too slow.
      - alert: RatelimitdStoreDegraded
        expr: |
          ratelimitd_store_degraded == 1
          or rate(ratelimitd_store_fallbacks_total[2m]) > 0.05 * sum without (code) (rate(ratelimitd_decisions_total[2m]))
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} decides calls without Redis, so its limits are not shared."

      # Replicas on one Redis all report it, hence max.
      - alert: RatelimitdStoreNearlyFull
        expr: max by (namespace, job) (ratelimitd_store_memory_ratio) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis uses {{ $value | humanizePercentage }} of maxmemory, past which it evicts counters or refuses to count."

      - alert: RatelimitdStoreEvicting
        expr: max by (namespace, job) (increase(ratelimitd_store_evictions_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Redis evicts keys, and not every evicted counter can be put back. Raise its maxmemory."

      - alert: RatelimitdReloadFailed
        expr: ratelimitd_last_reload_successful == 0 unless on (namespace, job, instance) ratelimitd_domain_broken == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its newest rules. Its status page and log say why."

      # Route this one by its `domain` label to the team that owns the file.
      - alert: RatelimitdDomainBroken
        expr: max by (namespace, job, domain) (ratelimitd_domain_broken) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The newest rules of {{ $labels.domain }} are refused. The status page and the log say why."

      - alert: RatelimitdCannotStart
        expr: max by (namespace, job, domain) (ratelimitd_domain_prevents_start) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.domain }} is broken and has no last good rules, so no replica can start. Mend or remove its file."

      - alert: RatelimitdCountersNearCap
        expr: ratelimitd_counters / ratelimitd_max_counters > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of --max-counters, past which live counters are dropped."

      # Replicas that share a queue all report it, hence max. A queue that drains is left alone.
      - alert: RatelimitdQueueBackingUp
        expr: |
          max by (namespace, job) (
            ratelimitd_overflow_depth
            and ratelimitd_overflow_oldest_age_seconds > 600
            and ratelimitd_overflow_depth >= min_over_time(ratelimitd_overflow_depth[5m] offset 10m)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} calls wait in the overflow queue, and it is not draining."

      - alert: RatelimitdQueueUnavailable
        expr: avg_over_time(ratelimitd_overflow_unavailable[5m]) > 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its queue, so it refuses calls without keeping them."
