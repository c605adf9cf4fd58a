# Start Prometheus so that it also takes remote writes, which no key of this file can switch on:
#   prometheus --config.file=prometheus.yml --web.enable-remote-write-receiver
# A device with `metrics_url = "https://HOST:9090/api/v1/write"` then needs no entry here.
# --web.config.file gives the receiver TLS and a password.
global:
  scrape_interval: 60s
  evaluation_interval: 60s

rule_files:
  - alerts.yml

scrape_configs:
  # Agents that have a `metrics_address`. Each file lists some: [{"targets": ["10.0.0.7:9464"]}]
  - job_name: edgehaul
    sample_limit: 2000
    file_sd_configs:
      - files: [targets/*.json]

  # In their place, `deploy dashboard` serves the same series for all the devices that it reaches.
  # - job_name: edgehaul-host
  #   static_configs:
  #     - targets: [127.0.0.1:PORT]
