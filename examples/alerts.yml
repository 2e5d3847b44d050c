# Alert rules for Prometheus. Replicas all report the same fleet, hence `max`.
groups:
  - name: moorage
    rules:
      - alert: MoorageDown
        expr: up{job="moorage"} == 0
        for: 2m
      - alert: MoorageHostsOffline
        expr: max(moorage_hosts{state="offline"}) > 0
        for: 5m
      - alert: MoorageLeaseLate
        expr: max(moorage_start_delay_seconds) > 120
      - alert: MoorageControllerStuck
        expr: moorage_controller_lag_seconds{controller!="outbox"} > 60
      - alert: MoorageWritesQueue
        expr: histogram_quantile(0.95, rate(moorage_lock_wait_seconds_bucket[5m])) > 0.5
        for: 10m
      - alert: MoorageUnavailable
        expr: rate(moorage_requests_total{status="503"}[5m]) > 0
        for: 10m
      - alert: MoorageFaults
        expr: increase(moorage_requests_total{status="500"}[10m]) > 0 or increase(moorage_controller_failures_total[10m]) > 0
      - alert: MoorageGpusIdle
        expr: max(moorage_gpus_used) < 0.25 * max(moorage_gpus_booked)
        for: 12h
