# IP in IP. The backends may be anywhere, and have a tunnel device and the VIP on `lo`.
interfaces: [eth0]
hash_seed: 7  # the same on every balancer that has this VIP
services:
  - name: web
    vip: [198.51.100.1, "2001:db8:f::1"]
    port: 443
    mode: ipip
    backends: [10.1.0.11, 10.2.0.11, "2001:db8:b::11"]
