# Two racks of A100 nodes, a few nodes with smaller GPUs, and nodes without any.
nodes:
  - name: a100-r1          # with count: a100-r1-0, a100-r1-1
    count: 2
    type: a100
    resources: {CPU: 96, GPU: 8, memory: 768GiB, rdma: 4}
    labels: {zone: a, rack: r1, gpu-model: A100}
  - name: a100-r2
    count: 2
    type: a100
    resources: {CPU: 96, GPU: 8, memory: 768GiB, rdma: 4}
    labels: {zone: a, rack: r2, gpu-model: A100}
  - name: l4
    count: 2
    type: l4
    resources: {CPU: 32, GPU: 4, memory: 128GiB}
    labels: {zone: b, rack: r3, gpu-model: L4}
  - name: cpu
    count: 2
    type: cpu
    resources: {CPU: 64, memory: 256GiB}
    labels: {zone: b, rack: r3}
