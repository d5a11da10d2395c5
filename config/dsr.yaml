# Direct server return. The backends are on eth0's segment, and hold the VIP on `lo`.
interfaces: [eth0]
services:
  - name: web
    vip: [198.51.100.1, "2001:db8:f::1"]
    port: 80
    mode: dsr
    backends: [10.0.0.11, 10.0.0.12, 10.0.0.13]
