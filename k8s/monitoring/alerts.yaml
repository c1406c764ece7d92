# Prometheus rules. Every service reports the same job and worker gauges, hence max.
groups:
  - name: netkiln
    rules:
      - alert: NetkilnDown
        expr: absent(netkiln_database_up)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No netkiln service can be scraped.}
      - alert: NetkilnDatabaseDown
        expr: min(netkiln_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The database does not answer. Loaded models still do. Run netkiln doctor."}
      - alert: NetkilnErrors
        expr: sum(rate(netkiln_calls_total{code=~"INTERNAL|RESOURCE_EXHAUSTED|UNAVAILABLE"}[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Calls are failing or being refused. See the log, or add serving pods."}
      - alert: NetkilnSlowPredictions
        expr: histogram_quantile(0.99, sum by (model, le) (rate(netkiln_queue_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests for {{ $labels.model }} wait too long for their turn."}
      - alert: NetkilnNoWorkers
        expr: max(netkiln_jobs{state="queued"}) > 0 and max(netkiln_workers) == 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: Jobs are queued and no worker is alive.}
      - alert: NetkilnBacklog
        expr: max(netkiln_oldest_queued_seconds) > 3600
        for: 10m
        labels: {severity: warning}
        annotations: {summary: A job that was created over an hour ago is still queued.}
      - alert: NetkilnJobsFailing
        expr: max(delta(netkiln_jobs{state="failed"}[30m])) >= 5
        labels: {severity: warning}
        annotations: {summary: "Jobs keep failing. See: netkiln jobs list --state failed"}
