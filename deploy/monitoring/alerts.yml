# The thresholds are those of the webhook of `cartage serve`.
groups:
  - name: cartage
    rules:
      - alert: CartageJobStalled
        expr: |
          time() - cartage_job_last_progress_timestamp_seconds >= 600
          and ignoring (state) cartage_job_state{state="running"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} is running, but has made no progress for {{ $value | humanizeDuration }}"

      - alert: CartageWorkersMissing
        expr: |
          cartage_job_workers == 0
          and ignoring (state) cartage_job_state{state=~"waiting|running"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} has no workers"

      - alert: CartageFailureRate
        expr: cartage_job_failed_items / (cartage_job_done_items >= 100) > 0.01
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the items that {{ $labels.name }} has done have failed"

      - alert: CartageDeadlineAtRisk
        expr: |
          (
            cartage_job_deadline_timestamp_seconds < cartage_job_finish_timestamp_seconds
            or cartage_job_deadline_timestamp_seconds < time()
          )
          unless ignoring (state) cartage_job_state{state="finished"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} is set to miss its deadline, {{ $value | humanizeTimestamp }}"

      - alert: CartageChecksumMismatch
        expr: cartage_job_checksum_mismatches > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} has checksum mismatches: {{ $value }}"

      - alert: CartageJobError
        expr: cartage_job_error == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} cannot finish; `cartage status` says why"

      # Without metrics every rule above is silent.
      - alert: CartageMetricsMissing
        expr: up{job="cartage"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
