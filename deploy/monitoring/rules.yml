# Alerts for recurd's /metrics. RecurdDown expects the scrape job's name to contain "recurd".
groups:
  - name: recurd
    rules:
      - alert: RecurdDown
        expr: up{job=~".*recurd.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Look at its log. Its jobs go on from their checkpoints when it is back.

      - alert: RecurdNotReady
        expr: recurd_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is stuck in starting or in shutting down."
          description: Its worker may hang on the card or on the disk. Look at its log.

      - alert: RecurdWorkerFaults
        expr: increase(recurd_worker_faults_total[30m]) > 1.5
        labels: {severity: critical}
        annotations:
          summary: "Workers keep dying on {{ $labels.device }} of {{ $labels.instance }}."
          description: The log gives each cause. "recurd drain" keeps work off a bad card.

      - alert: RecurdDeviceDegraded
        expr: recurd_device_warnings > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use a GPU, or one of its fast paths."
          description: Run "recurd doctor" there.

      - alert: RecurdHostMemoryShort
        expr: recurd_host_memory_short == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Other programs have filled the memory of {{ $labels.instance }}."
          description: New work is held back. Stop those programs, or raise the cgroup's limit.

      - alert: RecurdDiskNearlyFull
        expr: recurd_disk_free_bytes / recurd_disk_size_bytes < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The state directory of {{ $labels.instance }} has under 5% free."
          description: Checkpoints will fail. Delete jobs or data sets, or lower --disk-quota.

      - alert: RecurdOverloaded
        expr: rate(recurd_refusals_total{reason="busy"}[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps telling clients to try again."
          description: Raise --host-memory, which also sets how many calls and streams it serves.

      - alert: RecurdJobsStuck
        expr: recurd_waiting{queue="jobs"} > 0 and ignoring (queue) recurd_jobs_running == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs are queued on {{ $labels.instance }}, and none runs."
          description: '"recurd jobs" gives the reason for each. A device may have been left drained.'

      - alert: RecurdJobsFailing
        expr: increase(recurd_jobs_ended_total{state="failed"}[1h]) > 2.5
        labels: {severity: info}
        annotations:
          summary: "Several jobs have failed on {{ $labels.instance }} within an hour."
          description: '"recurd jobs" gives the reason for each.'

      - alert: RecurdDeviceStarved
        expr: >-
          rate(recurd_training_seconds_total{activity="waiting_for_data"}[10m]) > 0.5
          and ignoring (activity) rate(recurd_device_busy_seconds_total[10m]) < 0.2
          and ignoring (activity) rate(recurd_training_steps_total[10m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} mostly waits for its clients' data."
          description: '"recurd top" shows whose. Their fit has told them the remedy.'

      - alert: RecurdAuthenticationFailures
        expr: rate(recurd_refusals_total{reason="unauthenticated"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses more than one call a second for its token."
          description: A program may have a token that has expired, or someone may be guessing.
