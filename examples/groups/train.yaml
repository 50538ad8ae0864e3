# Twelve workers in one rack, each with a GPU of its own.
name: train
within: rack
bundles:
  - resources: {CPU: 8, GPU: 1, memory: 64GiB}
    selector: {gpu-model: A100}
    count: 12
