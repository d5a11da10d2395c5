# Generic UDP Encapsulation, which routers and network cards spread by flow.
interfaces: [eth0]
services:
  - name: dns
    vip: 198.51.100.53
    port: 53
    protocol: udp
    mode: gue
    gue_port: 6080
    tracking: never  # each query stands alone
    health: {type: tcp, port: 53}
    backends: [10.1.0.11, 10.2.0.11]
