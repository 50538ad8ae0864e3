{{- /* Several servers get no common address: a client with a token follows only to servers that it was given. */}}
{{- $hidden := and .Values.scheduler.enabled (not .Values.scheduler.expose) }}
{{- range $suffix := ternary (list "-peers") (list "" "-peers") (or $hidden (gt (int .Values.server.replicas) 1)) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "stook.name" $ }}{{ $suffix }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "stook.labels" (list $ "server") | nindent 4 }}
spec:
  {{- if $suffix }}
  clusterIP: None
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "stook.selector" (list $ "server") | nindent 4 }}
  ports:
    - {name: grpc, port: 7460, targetPort: grpc, appProtocol: tls}
    - {name: https, port: 7461, targetPort: https, appProtocol: https}
{{- end }}
