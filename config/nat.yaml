# NAT. Clients are on eth0. The backends are on eth1, and route their replies through this host.
interfaces: [eth0, eth1]
services:
  - name: web
    vip: 198.51.100.1
    port: 80
    mode: nat
    health: {type: http, path: /healthz}
    backends:
      - 10.0.0.11:8080
      - {address: 10.0.0.12, port: 8080, weight: 2}
      - {address: 10.0.0.13, port: 8080, backup: true}
