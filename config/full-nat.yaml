# Full NAT. The backends need nothing, and see this host as the client.
interfaces: [eth0]
services:
  - &web
    name: web
    vip: 198.51.100.1
    port: 80
    mode: full-nat
    rate_limit: 200
    backends: [10.0.0.11, 10.0.0.12]

  - <<: *web
    name: admin
    port: 8000-8099
    allow: [192.0.2.0/24]
