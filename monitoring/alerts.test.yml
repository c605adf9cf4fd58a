rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a device is gone, however it reported
    interval: 1m
    input_series:
      - {series: 'edgehaul_up{device="scraped"}', values: 1x5 stale}
      - {series: 'edgehaul_up{device="writing"}', values: 1x5}
      - {series: 'edgehaul_up{device="polled"}', values: 1x5 0x30}
      - {series: 'edgehaul_up{device="restarted"}', values: 1x5 stale _ 1x30}
      - {series: 'edgehaul_up{device="well",job="host"}', values: 0x40}
      - {series: 'edgehaul_up{device="well",job="edgehaul"}', values: 1x40}
    alert_rule_test:
      - alertname: EdgehaulDeviceGone
        eval_time: 9m
        exp_alerts: []
      - alertname: EdgehaulDeviceGone
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, device: scraped}
            exp_annotations: {summary: "scraped has stopped reporting"}
          - exp_labels: {severity: critical, device: writing}
            exp_annotations: {summary: "writing has stopped reporting"}
          - exp_labels: {severity: critical, device: polled}
            exp_annotations: {summary: "polled has stopped reporting"}

  - name: a target never answered
    interval: 1m
    input_series:
      - {series: 'up{job="edgehaul",instance="never"}', values: 0x20}
      - {series: 'up{job="edgehaul",instance="once"}', values: 1 0x20}
      - {series: 'edgehaul_up{job="edgehaul",instance="once",device="a"}', values: 1 stale}
    alert_rule_test:
      - alertname: EdgehaulTargetDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: edgehaul, instance: never}
            exp_annotations: {summary: "never cannot be scraped"}

  - name: two devices have one name
    interval: 1m
    input_series:
      - {series: 'edgehaul_device_info{device="twins",device_id="1"}', values: 1x20}
      - {series: 'edgehaul_device_info{device="twins",device_id="2"}', values: 1x20}
      - {series: 'edgehaul_device_info{device="replaced",device_id="3"}', values: 1x5}
      - {series: 'edgehaul_device_info{device="replaced",device_id="4"}', values: _x6 1x14}
      - {series: 'edgehaul_device_info{device="polled",device_id="5",job="host"}', values: 1x20}
      - {series: 'edgehaul_device_info{device="polled",device_id="5",job="edgehaul"}', values: 1x20}
    alert_rule_test:
      - alertname: EdgehaulNameShared
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, device: twins}
            exp_annotations: {summary: "2 devices report as twins"}

  - name: a device stays degraded
    interval: 1m
    input_series:
      - {series: 'edgehaul_degraded_reason{device="a",reason="under_voltage"}', values: 1x20}
      - {series: 'edgehaul_degraded_reason{device="b",reason="throttled"}', values: _x10 1x10}
    alert_rule_test:
      - alertname: EdgehaulDeviceDegraded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, device: a, reason: under_voltage}
            exp_annotations: {summary: "a is degraded: under_voltage"}

  - name: a model rejects most of its requests
    interval: 1m
    input_series:
      - {series: 'edgehaul_degraded_reason{device="a",reason="requests_failing"}', values: 1x5}
      - {series: 'edgehaul_degraded_reason{device="b",reason="input_drift"}', values: 1x5}
    alert_rule_test:
      - alertname: EdgehaulBadAnswers
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, device: a, reason: requests_failing}
            exp_annotations: {summary: "A model on a does not serve its callers: requests_failing"}

  - name: a model fails, and another is unloaded
    interval: 1m
    input_series:
      - {series: 'edgehaul_model_state{device="a",model="net",state="failed"}', values: 1x20}
      - {series: 'edgehaul_model_state{device="b",model="net",state="failed"}', values: 0x20}
      - {series: 'edgehaul_model_state{device="b",model="net",state="unloaded"}', values: 1x20}
    alert_rule_test:
      - alertname: EdgehaulModelNotServing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, device: a, model: net}
            exp_annotations: {summary: "net is not serving on a"}

  - name: a check was skipped
    interval: 1m
    input_series:
      - {series: 'edgehaul_model_info{device="a",model="net",check="skipped"}', values: 1x20}
      - {series: 'edgehaul_model_info{device="b",model="net",check="passed"}', values: 1x20}
    alert_rule_test:
      - alertname: EdgehaulCheckSkipped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, device: a, model: net}
            exp_annotations: {summary: "net was not checked on a"}

  - name: followers fail, refuse and lose the registry
    interval: 1m
    input_series:
      - {series: 'edgehaul_following_state{device="a",address="oci://r/net:prod",state="failed"}', values: 1x40}
      - {series: 'edgehaul_following_state{device="b",address="oci://r/net:prod",state="refused"}', values: 1x40}
      - {series: 'edgehaul_following_state{device="c",address="oci://r/net:prod",state="failed"}', values: 0x40}
      - {series: 'edgehaul_following_state{device="c",address="oci://r/net:prod",state="unreachable"}', values: 0x40}
      - {series: 'edgehaul_following_state{device="c",address="oci://r/net:prod",state="current"}', values: 1x40}
      - {series: 'edgehaul_following_state{device="d",address="oci://r/net:prod",state="unreachable"}', values: 1x40}
    alert_rule_test:
      - alertname: EdgehaulReleaseNotTaken
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, device: a, address: "oci://r/net:prod", state: failed}
            exp_annotations: {summary: "a did not take oci://r/net:prod: failed"}
          - exp_labels: {severity: warning, device: b, address: "oci://r/net:prod", state: refused}
            exp_annotations: {summary: "b did not take oci://r/net:prod: refused"}
      - alertname: EdgehaulRegistryUnreachable
        eval_time: 20m
        exp_alerts: []
      - alertname: EdgehaulRegistryUnreachable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, device: d, address: "oci://r/net:prod"}
            exp_annotations: {summary: "d cannot reach oci://r/net:prod"}

  - name: followers try again in vain, and one gets through
    interval: 1m
    input_series:
      - {series: 'edgehaul_following_state{device="a",address="t",state="unreachable"}', values: 1x19 0 0 1x20}
      - {series: 'edgehaul_following_state{device="a",address="t",state="updating"}', values: 0x19 1 1 0x20}
      - {series: 'edgehaul_following_state{device="b",address="t",state="failed"}', values: 1x31 0 1x10}
      - {series: 'edgehaul_following_state{device="b",address="t",state="updating"}', values: 0x31 1 0x10}
      - {series: 'edgehaul_following_state{device="c",address="t",state="unreachable"}', values: 1x31 0x10}
      - {series: 'edgehaul_following_state{device="c",address="t",state="updating"}', values: 0x31 1 0x10}
    alert_rule_test:
      - alertname: EdgehaulRegistryUnreachable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, device: a, address: t}
            exp_annotations: {summary: "a cannot reach t"}
      - alertname: EdgehaulReleaseNotTaken
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, device: b, address: t, state: failed}
            exp_annotations: {summary: "b did not take t: failed"}

  - name: only the device's own failures count
    interval: 1m
    input_series:
      - {series: 'edgehaul_model_requests_total{device="a",model="net"}', values: 0+100x30}
      - {series: 'edgehaul_model_failures_total{device="a",model="net"}', values: 0+10x30}
      - {series: 'edgehaul_model_rejections_total{device="a",model="net"}', values: 0+0x30}
      - {series: 'edgehaul_model_requests_total{device="misused",model="net"}', values: 0+100x30}
      - {series: 'edgehaul_model_failures_total{device="misused",model="net"}', values: 0+50x30}
      - {series: 'edgehaul_model_rejections_total{device="misused",model="net"}', values: 0+49x30}
      - {series: 'edgehaul_model_requests_total{device="idle",model="net"}', values: 0+0x30}
      - {series: 'edgehaul_model_failures_total{device="idle",model="net"}', values: 0+0x30}
      - {series: 'edgehaul_model_rejections_total{device="idle",model="net"}', values: 0+0x30}
    alert_rule_test:
      - alertname: EdgehaulErrorRate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, device: a, model: net}
            exp_annotations: {summary: "net fails over 5% of its requests on a"}

  - name: a disk fills
    interval: 1m
    input_series:
      - {series: 'edgehaul_disk_free_bytes{device="a"}', values: 400000000x20}
      - {series: 'edgehaul_disk_free_bytes{device="b"}', values: 600000000x20}
    alert_rule_test:
      - alertname: EdgehaulDiskLow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, device: a}
            exp_annotations: {summary: "a has under 500 MB of disk free"}

  - name: heat is judged by the part's own limit
    interval: 1m
    input_series:
      - {series: 'edgehaul_temperature_celsius{device="a",source="cpu"}', values: 77x20}
      - {series: 'edgehaul_temperature_limit_celsius{device="a",source="cpu"}', values: 80x20}
      - {series: 'edgehaul_temperature_celsius{device="hardy",source="cpu"}', values: 90x20}
      - {series: 'edgehaul_temperature_limit_celsius{device="hardy",source="cpu"}', values: 105x20}
      - {series: 'edgehaul_temperature_celsius{device="b",source="cpu"}', values: 90x20}
      - {series: 'edgehaul_temperature_celsius{device="cool",source="cpu"}', values: 60x20}
    alert_rule_test:
      - alertname: EdgehaulHot
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, device: a, source: cpu}
            exp_annotations: {summary: "cpu of a is hot"}
          - exp_labels: {severity: warning, device: b, source: cpu}
            exp_annotations: {summary: "cpu of b is hot"}

  - name: a clock is behind
    interval: 1m
    input_series:
      - {series: 'edgehaul_clock_error_seconds{device="a"}', values: -3600+0x40}
      - {series: 'edgehaul_clock_error_seconds{device="b"}', values: 0x40}
    alert_rule_test:
      - alertname: EdgehaulClockWrong
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, device: a}
            exp_annotations: {summary: "The clock of a is wrong"}
