# `promtool test rules alerts.test.yml` tests these.
groups:
  - name: edgehaul
    rules:
      # Scraped or writing, a device is gone when its series are. The alert ends a day later: widen [1d] to keep it.
      - alert: EdgehaulDeviceGone
        expr: max by (device) (last_over_time(edgehaul_up[1d])) unless max by (device) (edgehaul_up == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.device }} has stopped reporting"}

      # A target that has not answered for a day, or ever, has no device's name.
      - alert: EdgehaulTargetDown
        expr: up{job="edgehaul"} == 0 unless on (job, instance) last_over_time(edgehaul_up[1d])
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot be scraped"}

      # One of them could die unnoticed. `for` outlasts the five minutes in which a replaced board's series fade.
      - alert: EdgehaulNameShared
        expr: count by (device) (group by (device, device_id) (edgehaul_device_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} devices report as {{ $labels.device }}"}

      - alert: EdgehaulDeviceDegraded
        expr: max by (device, reason) (edgehaul_degraded_reason)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} is degraded: {{ $labels.reason }}"}

      # A model that was unloaded on purpose raises nothing.
      - alert: EdgehaulModelNotServing
        expr: max by (device, model) (edgehaul_model_state{state=~"loading|failed"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.model }} is not serving on {{ $labels.device }}"}

      - alert: EdgehaulCheckSkipped
        expr: max by (device, model) (edgehaul_model_info{check="skipped"})
        for: 10m
        labels: {severity: info}
        annotations: {summary: "{{ $labels.model }} was not checked on {{ $labels.device }}"}

      # A follower is `updating` whenever it tries again, which must not start `for` anew in this rule or the next.
      - alert: EdgehaulReleaseNotTaken
        expr: |
          max by (device, address, state) (
            edgehaul_following_state{state=~"failed|refused"} == 1
            or max_over_time(edgehaul_following_state{state=~"failed|refused"}[10m]) == 1
              and ignoring (state) edgehaul_following_state{state="updating"} == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} did not take {{ $labels.address }}: {{ $labels.state }}"}

      - alert: EdgehaulRegistryUnreachable
        expr: |
          max by (device, address) (
            max_over_time(edgehaul_following_state{state="unreachable"}[10m]) == 1
            and ignoring (state) edgehaul_following_state{state=~"unreachable|updating"} == 1
          )
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} cannot reach {{ $labels.address }}"}

      # Rejections are the caller's fault.
      - alert: EdgehaulErrorRate
        expr: |
          sum by (device, model) (rate(edgehaul_model_failures_total[10m]) - rate(edgehaul_model_rejections_total[10m]))
          / sum by (device, model) (rate(edgehaul_model_requests_total[10m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.model }} fails over 5% of its requests on {{ $labels.device }}"}

      # Even if it is a caller's fault, an application gets no answers, or wrong ones.
      - alert: EdgehaulBadAnswers
        expr: max by (device, reason) (edgehaul_degraded_reason{reason=~"requests_failing|nan_answers"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A model on {{ $labels.device }} does not serve its callers: {{ $labels.reason }}"}

      - alert: EdgehaulDiskLow
        expr: min by (device) (edgehaul_disk_free_bytes) < 500e6
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} has under 500 MB of disk free"}

      # Within 5 °C of the part's own limit, or at 85 °C where it has none.
      - alert: EdgehaulHot
        expr: |
          max by (device, source) (
            edgehaul_temperature_celsius >= edgehaul_temperature_limit_celsius - 5
            or (edgehaul_temperature_celsius >= 85 unless edgehaul_temperature_limit_celsius)
          )
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.source }} of {{ $labels.device }} is hot"}

      - alert: EdgehaulClockWrong
        expr: max by (device) (abs(edgehaul_clock_error_seconds)) > 60
        for: 30m
        labels: {severity: info}
        annotations: {summary: "The clock of {{ $labels.device }} is wrong"}
