# Each cluster is one Prometheus job, with a name that begins with `stook`.
groups:
  - name: stook
    rules:
      - alert: StookServerDown
        expr: up{job=~"stook.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Check the server, and the certificate and token that Prometheus uses."

      - alert: StookNoLeader
        expr: max by (job) (stook_leader or 0 * up{job=~"stook.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server leads, so nothing is placed"
          description: "Running work goes on. The log of a server says what is wrong with its store."

      - alert: StookLeaderUnstable
        expr: sum by (job) (increase(stook_terms_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "The store was loaded more than 3 times in 15 minutes"
          description: "Commits are failing, or the leader keeps losing touch with etcd."

      - alert: StookCommitsFailing
        expr: sum by (job) (increase(stook_commit_failures_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Changes cannot be stored"
          description: "Look for a full disk, or an etcd that has no majority or has reached its quota."

      - alert: StookCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(stook_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of commits take over half a second"
          description: "Every change waits for its commit. Check the disk or etcd."

      - alert: StookEngineBusy
        expr: max by (job) (rate(stook_engine_busy_seconds_total[5m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The scheduling thread is busy over 90% of the time"
          description: "stook_call_seconds_count shows which calls keep it busy."

      - alert: StookRefusingCalls
        expr: sum by (job) (rate(stook_call_failures_total{code="ResourceExhausted"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls are refused for overload or a limit"
          description: "The error that a client gets names the limit."

      - alert: StookLossesSuspended
        expr: max by (job) (stook_losses_suspended) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Over a third of the nodes are silent"
          description: "None is declared lost, so no group is repaired. Check the network, or `stook node forget` those that are gone."

      - alert: StookNodesLost
        expr: sum by (job) (increase(stook_decisions_total{kind="node_lost"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Nodes were lost in the last 15 minutes"
          description: "`stook status` lists them."

      - alert: StookGpusFailed
        expr: max by (job) (stook_failed_gpus) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPUs are suspect, unhealthy or missing"
          description: "On the dashboard, show the nodes in the state `failed GPU`."

      - alert: StookGroupNeverFits
        expr: max by (job) (stook_waiting_groups{verdict="never"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} waiting groups would not fit even the empty cluster"
          description: "`stook group explain NAME` says what to change."

      - alert: StookGroupWaitsLong
        expr: max by (job) (stook_longest_wait_seconds{verdict!="never"}) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A group has waited over 6 hours for room"
          description: "`stook group explain NAME` names the groups that hold it."

      - alert: StookGroupBroken
        expr: max by (job) (stook_groups{state="rescheduling"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} groups still lack bundles that they lost"
          description: "They keep their other bundles meanwhile. `stook group explain NAME` says why."

      - alert: StookGpuStranded
        expr: >-
          max by (job) (stook_resource_stranded{resource="GPU"} / stook_resource_capacity) > 0.15
          and max by (job) (stook_waiting_groups{verdict="not_now"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Over 15% of the GPUs are stranded while groups wait"
          description: "The map on the dashboard shows whether slivers or spent CPUs and memory strand them."

      - alert: StookGroupsUnused
        expr: max by (job) (stook_unused_groups) > 0 and max by (job) (stook_waiting_groups{verdict="not_now"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} groups hold room that they do not use while others wait"
          description: "`stook status` lists them."
