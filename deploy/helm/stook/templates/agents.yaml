{{- $names := list "server" }}
{{- range $agent := ternary list .Values.agents .Values.scheduler.enabled }}
{{- if has .name $names }}{{ fail (printf "agents: the name %s is taken" .name) }}{{ end }}
{{- $names = append $names .name }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "stook.name" $ }}-{{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "stook.labels" (list $ .name) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "stook.selector" (list $ .name) | nindent 6 }}
  # No surge: the server refuses a second live agent for a node.
  updateStrategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}
  # An agent whose token or settings are refused exits at once, and so stops the rollout.
  minReadySeconds: 10
  template:
    metadata:
      labels: {{- include "stook.labels" (list $ .name) | nindent 8 }}
    spec:
      {{- include "stook.pod" (list $ $agent) | nindent 6 }}
      {{- if .gpus }}
      hostPID: true
      {{- end }}
      containers:
        - name: agent
          {{- include "stook.container" $ | nindent 10 }}
          args:
            - agent
            - --whole-machine
            - --log-format=json
            {{- range $key, $value := .labels }}
            - {{ printf "--label=%s=%s" $key $value | quote }}
            {{- end }}
            {{- range $key, $value := .report }}
            - {{ printf "--resources=%s=%s" $key (toJson $value | trimAll "\"") | quote }}
            {{- end }}
          env:
            - {name: STOOK_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: STOOK_NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- with .type }}
            - {name: STOOK_NODE_TYPE, value: {{ quote . }}}
            {{- end }}
            - {name: STOOK_SERVER, value: {{ include "stook.servers" $ | quote }}}
            - {name: STOOK_CA_FILE, value: /etc/stook-agent/ca.pem}
            - {name: STOOK_TOKEN_FILE, value: /etc/stook-agent/agent.token}
            {{- if .gpus }}
            # It sees every GPU and claims none from the device plugin.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
          resources: {{ .resources | default (dict "requests" (dict "cpu" "50m" "memory" "64Mi")) | toJson }}
          volumeMounts:
            - {name: access, mountPath: /etc/stook-agent, readOnly: true}
      volumes:
        - name: access
          secret:
            secretName: {{ $.Values.access.agentSecret | quote }}
            defaultMode: 0440
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: agent.token, path: agent.token}
{{- end }}
