{{- $name := include "stook.name" . }}
{{- $etcd := .Values.etcd }}
{{- $several := gt (int .Values.server.replicas) 1 }}
{{- $scheduler := .Values.scheduler }}
{{- $exposed := or (not $scheduler.enabled) $scheduler.expose }}
{{- if and $several (not $etcd.endpoints) (not $scheduler.enabled) }}
{{- fail "server.replicas above 1 needs etcd.endpoints: servers with a volume each would give out the same GPUs" }}
{{- end }}
{{- if and $etcd.endpoints (not $etcd.secret) (not $etcd.insecure) }}
{{- fail "set etcd.secret for TLS to etcd, or etcd.insecure to go without" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "stook.labels" (list . "server") | nindent 4 }}
data:
  server.yaml: | {{- toYaml .Values.server.settings | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "stook.labels" (list . "server") | nindent 4 }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ .Values.server.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "stook.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stook.labels" (list . "server") | nindent 8 }}
      annotations:
        # Settings are read at the start, so a change must replace the pods.
        checksum/settings: {{ toYaml .Values.server.settings | sha256sum | quote }}
        {{- with .Values.server.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "stook.pod" (list . .Values.server) | nindent 6 }}
      {{- if $scheduler.enabled }}
      serviceAccountName: {{ $name }}
      {{- end }}
      {{- if $several }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "stook.selector" (list . "server") | nindent 14 }}
      {{- end }}
      containers:
        - name: server
          {{- include "stook.container" . | nindent 10 }}
          args:
            - serve
            - --config=/etc/stook/settings/server.yaml
            {{- if $scheduler.enabled }}
            - --kubernetes
            - --scheduler-name={{ join "," $scheduler.names }}
            {{- end }}
            {{- if $exposed }}
            - --access-dir=/etc/stook/access
            - --listen=0.0.0.0:7460
            - --http=0.0.0.0:7461
            - --advertise=$(POD_NAME).{{ include "stook.peers" . }}:7460
            {{- else }}
            - --advertise=$(POD_NAME):7460
            {{- end }}
            {{- if $etcd.endpoints }}
            - {{ printf "--store=etcd://%s/%s" (join "," $etcd.endpoints) $etcd.prefix | trimSuffix "/" | quote }}
            {{- else }}
            - --data-dir=/var/lib/stook/data
            {{- end }}
            {{- if $etcd.secret }}
            - --etcd-ca=/etc/stook/etcd/ca.pem
            - --etcd-cert=/etc/stook/etcd/client.pem
            - --etcd-key=/etc/stook/etcd/client.key
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          {{- if $exposed }}
          ports:
            - {name: grpc, containerPort: 7460}
            - {name: https, containerPort: 7461}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            # A standby fails /readyz, which would hold up every rollout. Clients find the leader by themselves.
            httpGet: {path: {{ ternary "/healthz" "/readyz" $several }}, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- end }}
          resources: {{ toJson .Values.server.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/stook/settings, readOnly: true}
            {{- if $exposed }}
            - {name: access, mountPath: /etc/stook/access, readOnly: true}
            {{- end }}
            {{- if $etcd.secret }}
            - {name: etcd, mountPath: /etc/stook/etcd, readOnly: true}
            {{- end }}
            {{- if not $etcd.endpoints }}
            - {name: data, mountPath: /var/lib/stook}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}}}
        {{- if $exposed }}
        - name: access
          secret:
            secretName: {{ .Values.access.serverSecret | quote }}
            defaultMode: 0440
            items:
              {{- range list "server.pem" "server.key" "credentials.yaml" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- end }}
        {{- if $etcd.secret }}
        - {name: etcd, secret: {secretName: {{ $etcd.secret | quote }}, defaultMode: 0440}}
        {{- end }}
  {{- if not $etcd.endpoints }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.server.volume.size | quote }}}}
        {{- with .Values.server.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- if $several }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "stook.labels" (list . "server") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "stook.selector" (list . "server") | nindent 6 }}
{{- end }}
