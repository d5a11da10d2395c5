# Weir before two HAProxy servers, which run haproxy.cfg and hold the VIP on `lo`.
interfaces: [eth0]
services:
  - name: web
    vip: 198.51.100.1
    port: 443
    mode: dsr
    # Both have one certificate. If it were verified, its expiry would take both out at once.
    health: {type: https, path: /healthz, verify: false}
    backends: [10.0.0.11, 10.0.0.12]
