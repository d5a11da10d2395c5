# Alert rules for Prometheus. WeirDown expects the scrape job to be named `weir`.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Weir on {{ $labels.instance }} does not answer"
          description: If only the daemon has ended, forwarding goes on without health checks.

      - alert: WeirServiceDown
        expr: weir_service_up == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has no backend on {{ $labels.instance }}"
          description: New connections are rejected. `weir status` says why each backend is out.

      - alert: WeirServiceDegraded
        expr: avg without (backend) (weir_backend_up and weir_backend_enabled == 1) < 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the backends of {{ $labels.service }} are up"
          description: The rest carry their load. `weir status` says why each is down.

      - alert: WeirBackendDown
        expr: weir_backend_up == 0 and weir_backend_enabled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.service }} is down"
          description: "`weir status` says why. If it is meant to be down, `weir drain` ends this alert."

      - alert: WeirBackendFlapping
        expr: changes(weir_backend_up[15m]) > 5 and weir_backend_enabled == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} of {{ $labels.service }} keeps going down and up"
          description: It may be overloaded, or its check's `timeout`, `rise` and `fall` too small.

      # The other reasons are a client's doing or a rule's, and a public VIP always has some.
      - alert: WeirDroppingPackets
        expr: rate(weir_drops_total{reason=~"no_next_hop|flows_full|ports_exhausted|no_room"}[5m]) > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} drops {{ $value | humanize }} packets a second: {{ $labels.reason }}"
          description: >-
            For flows_full, raise `limits.flows`. For ports_exhausted, add `snat` addresses.
            Otherwise run `weir doctor`.

      # Unconfirmed flows make room by themselves, so a SYN flood does not set this off.
      - alert: WeirFlowTableFilling
        expr: weir_table_confirmed_flows / weir_table_limit_flows > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.table }} table on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          description: Raise `limits.flows`, and reload. No connection is lost by that.

      - alert: WeirFlowsUntracked
        expr: rate(weir_pressure_total{sign="untracked"}[5m]) > 0
        for: 6m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room to track new flows"
          description: A change of backends may break them. Raise `limits.flows`.

      - alert: WeirReloadFailed
        expr: weir_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its new config"
          description: The old one is in force, and a restart may fail. `weir status` gives the error.

      - alert: WeirInterfaceMissing
        expr: weir_interface_xdp{mode="none"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no interface {{ $labels.interface }}"
          description: Weir attaches to it again once it is back.

      - alert: WeirGenericXdp
        expr: weir_interface_xdp{mode="generic"} == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} runs generic XDP"
          description: It is much slower than native. `weir status` says why it was chosen.

      - alert: WeirNotJoined
        expr: weir_presence{state="joined"} == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has announced nothing for an hour"
          description: If its maintenance is over, run `weir join`.
