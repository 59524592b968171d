global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cartage
    authorization:
      credentials_file: /run/secrets/cartage_token
    static_configs:
      # `cartage serve` must have this name in --allow-host.
      - targets: ["dashboard:8470"]
