# One sample a minute, from time 0. Each list of alerts is complete, so a job that it leaves out must not fire.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: only a running job stalls, after ten minutes
    interval: 1m
    input_series:
      - { series: 'cartage_job_state{name="stuck",state="running"}', values: 1x15 }
      - { series: 'cartage_job_last_progress_timestamp_seconds{name="stuck"}', values: 0x15 }
      - { series: 'cartage_job_state{name="busy",state="running"}', values: 1x15 }
      - { series: 'cartage_job_last_progress_timestamp_seconds{name="busy"}', values: 0+60x15 }
      - { series: 'cartage_job_state{name="held",state="running"}', values: 0x15 }
      - { series: 'cartage_job_state{name="held",state="paused"}', values: 1x15 }
      - { series: 'cartage_job_last_progress_timestamp_seconds{name="held"}', values: 0x15 }
    alert_rule_test:
      - { alertname: CartageJobStalled, eval_time: 9m }
      - alertname: CartageJobStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: { name: stuck, severity: warning }
            exp_annotations: { summary: "stuck is running, but has made no progress for 10m 0s" }

  - name: workers are missed after two minutes, also across a change of state
    interval: 1m
    input_series:
      - { series: 'cartage_job_state{name="new",state="waiting"}', values: 1x5 }
      - { series: 'cartage_job_workers{name="new"}', values: 0x5 }
      - { series: 'cartage_job_state{name="left",state="running"}', values: 1 0x4 }
      - { series: 'cartage_job_state{name="left",state="waiting"}', values: 0 1x4 }
      - { series: 'cartage_job_workers{name="left"}', values: 0x5 }
      - { series: 'cartage_job_state{name="blip",state="running"}', values: 1x5 }
      - { series: 'cartage_job_workers{name="blip"}', values: 0 3 0 3 3 }
      - { series: 'cartage_job_state{name="done",state="running"}', values: 0x5 }
      - { series: 'cartage_job_state{name="done",state="finished"}', values: 1x5 }
      - { series: 'cartage_job_workers{name="done"}', values: 0x5 }
    alert_rule_test:
      - { alertname: CartageWorkersMissing, eval_time: 1m }
      - alertname: CartageWorkersMissing
        eval_time: 2m
        exp_alerts:
          - exp_labels: { name: new, severity: warning }
            exp_annotations: { summary: new has no workers }
          - exp_labels: { name: left, severity: warning }
            exp_annotations: { summary: left has no workers }

  - name: the failure rate needs 100 items and more than 1%
    interval: 1m
    input_series:
      - { series: 'cartage_job_done_items{name="bad"}', values: 0 99 100 }
      - { series: 'cartage_job_failed_items{name="bad"}', values: 0 2 2 }
      - { series: 'cartage_job_done_items{name="fair"}', values: 1000x2 }
      - { series: 'cartage_job_failed_items{name="fair"}', values: 10x2 }
    alert_rule_test:
      - { alertname: CartageFailureRate, eval_time: 1m }
      - alertname: CartageFailureRate
        eval_time: 2m
        exp_alerts:
          - exp_labels: { name: bad, severity: warning }
            exp_annotations: { summary: 2% of the items that bad has done have failed }

  - name: a deadline is at risk by the forecast or by the clock, until the job has finished
    interval: 1m
    input_series:
      - { series: 'cartage_job_state{name="slow",state="finished"}', values: 0x10 }
      - { series: 'cartage_job_deadline_timestamp_seconds{name="slow"}', values: 3600x10 }
      - { series: 'cartage_job_finish_timestamp_seconds{name="slow"}', values: 3000 4000x9 }
      - { series: 'cartage_job_deadline_timestamp_seconds{name="overdue"}', values: 30x10 }
      - { series: 'cartage_job_deadline_timestamp_seconds{name="early"}', values: 3600x10 }
      - { series: 'cartage_job_finish_timestamp_seconds{name="early"}', values: 3000x10 }
      - { series: 'cartage_job_finish_timestamp_seconds{name="undated"}', values: 4000x10 }
      - { series: 'cartage_job_state{name="done",state="finished"}', values: 1x10 }
      - { series: 'cartage_job_deadline_timestamp_seconds{name="done"}', values: 30x10 }
    alert_rule_test:
      - { alertname: CartageDeadlineAtRisk, eval_time: 5m }
      - alertname: CartageDeadlineAtRisk
        eval_time: 6m
        exp_alerts:
          - exp_labels: { name: slow, severity: warning }
            exp_annotations: { summary: "slow is set to miss its deadline, 1970-01-01 01:00:00 +0000 UTC" }
          - exp_labels: { name: overdue, severity: warning }
            exp_annotations: { summary: "overdue is set to miss its deadline, 1970-01-01 00:00:30 +0000 UTC" }

  - name: one mismatch is enough
    interval: 1m
    input_series:
      - { series: 'cartage_job_checksum_mismatches{name="rot"}', values: 0 1 }
    alert_rule_test:
      - { alertname: CartageChecksumMismatch, eval_time: 0m }
      - alertname: CartageChecksumMismatch
        eval_time: 1m
        exp_alerts:
          - exp_labels: { name: rot, severity: critical }
            exp_annotations: { summary: "rot has checksum mismatches: 1" }

  - name: a job that ended in an error is not taken for one that was stopped
    interval: 1m
    input_series:
      - { series: 'cartage_job_error{name="halted"}', values: 0 1 }
    alert_rule_test:
      - { alertname: CartageJobError, eval_time: 0m }
      - alertname: CartageJobError
        eval_time: 1m
        exp_alerts:
          - exp_labels: { name: halted, severity: warning }
            exp_annotations: { summary: "halted cannot finish; `cartage status` says why" }

  - name: a silent dashboard is noticed
    interval: 1m
    input_series:
      - { series: 'up{job="cartage",instance="dashboard:8470"}', values: 1 0x9 }
      - { series: 'up{job="other",instance="other:80"}', values: 0x10 }
    alert_rule_test:
      - { alertname: CartageMetricsMissing, eval_time: 5m }
      - alertname: CartageMetricsMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: cartage, instance: "dashboard:8470", severity: warning }
            exp_annotations: { summary: "dashboard:8470 cannot be scraped" }
