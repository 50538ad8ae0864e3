{{/* The name of the Service, from which the others are made. */}}
{{- define "stook.name" -}}
{{- $name := ternary .Release.Name (printf "%s-stook" .Release.Name) (contains "stook" .Release.Name) -}}
{{- if gt (len $name) 45 }}{{ fail (printf "the name %s passes the limit of 45 characters; choose a shorter release name" $name) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "stook.selector" -}}
app.kubernetes.io/name: stook
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "stook.labels" -}}
{{ include "stook.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The domain in which each server's pod has a name. */}}
{{- define "stook.peers" -}}
{{ include "stook.name" . }}-peers.{{ .Release.Namespace }}.svc
{{- end }}

{{/* What agents and clients take as --server. */}}
{{- define "stook.servers" -}}
{{- if gt (int .Values.server.replicas) 1 -}}
{{- range $index := until (int .Values.server.replicas) -}}
{{ if $index }},{{ end }}{{ include "stook.name" $ }}-{{ $index }}.{{ include "stook.peers" $ }}:7460
{{- end -}}
{{- else -}}
{{ include "stook.name" . }}.{{ .Release.Namespace }}.svc:7460
{{- end -}}
{{- end }}

{{/* What every pod has. Takes the root context, and the values of the server or of one agent. */}}
{{- define "stook.pod" -}}
automountServiceAccountToken: {{ (first .).Values.scheduler.enabled }}
# They would set variables whose names begin with STOOK_.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "priorityClassName" "runtimeClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stook.container" -}}
{{- $repository := required "set image.repository to an image built from deploy/Dockerfile" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
