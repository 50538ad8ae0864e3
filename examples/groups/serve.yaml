# Four replicas that share GPUs, spread over nodes, and a router.
name: serve
strategy: SPREAD
priority: 10
bundles:
  - {CPU: 2, memory: 4GiB}
  - resources: {CPU: 2, GPU: 0.5, memory: 8GiB}
    selector: {gpu-model: "!A100"}
    count: 4
