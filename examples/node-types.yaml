# What an autoscaler could start, for `stook demand --node-types`.
node_types:
  - name: a100
    resources: {CPU: 96, GPU: 8, memory: 768GiB, rdma: 4}
    labels: {zone: a, rack: r1, gpu-model: A100}
    max_count: 4
  - name: cpu
    resources: {CPU: 64, memory: 256GiB}
    labels: {zone: b, rack: r3}
