image:
  # Required. Build deploy/Dockerfile and push it where the cluster can pull it.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Makes the server a scheduler of pods. It then has no agents, and its replicas need no etcd.
scheduler:
  enabled: false
  # The pods' schedulerName. Give several to answer to each.
  names: [stook]
  # Serves the API, dashboard and metrics to the network, which takes access.serverSecret. Otherwise they are on the
  # pod's loopback, for `kubectl exec` and `kubectl port-forward`.
  expose: false

# Secrets that you make from the files of `stook access init`. No key or token passes through Helm.
access:
  # Holds server.pem, server.key and credentials.yaml.
  serverSecret: stook-server
  # Holds ca.pem and agent.token.
  agentSecret: stook-agent

server:
  # More than one needs etcd, or scheduler.enabled.
  replicas: 1
  # Keys of the server's settings file.
  settings:
    log_format: json
    # Longer than it takes to replace an agent's pod, which may have to pull its image.
    node_timeout: 2m
  # Not used with etcd.
  volume:
    size: 4Gi
    storageClass: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

etcd:
  # HOST:PORT of each member. Not the etcd of Kubernetes itself, as stook compacts it.
  endpoints: []
  prefix: ""
  # Holds ca.pem, client.pem and client.key.
  secret: ""
  # Allows etcd without TLS. Whoever can write to it controls the cluster.
  insecure: false

# One DaemonSet for each entry. No two may select the same node.
#   name               required
#   type               what `stook status` counts these nodes as
#   gpus               true shows the agent NVIDIA GPUs and, through hostPID, the processes on them
#   labels, report     the agent's --label and --resources, as maps
#   nodeSelector, tolerations, runtimeClassName, priorityClassName, resources   as in a pod
agents:
  - name: agent
