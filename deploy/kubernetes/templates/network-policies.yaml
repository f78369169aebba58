{{- $cluster := dict "dask.org/cluster-name" .Release.Name | toJson }}
{{- $service := dict "app.kubernetes.io/name" "gpuhist" "app.kubernetes.io/instance" .Release.Name | toJson }}
# NCCL and UCX have no authentication and take any port, so only this release's pods may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-cluster
spec:
  podSelector:
    matchLabels: {{ $cluster }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{ $cluster }}
        - podSelector:
            matchLabels: {{ $service }}
---
# The operator calls the scheduler before it removes workers, and must not be left waiting.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-operator
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: {{ quote .Release.Name }}
      dask.org/component: scheduler
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports: [{port: 8786}, {port: 8787}]
{{- if not .Values.job }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-service
spec:
  podSelector:
    matchLabels: {{ $service }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty list of peers would admit everyone. */}}
  {{- with .Values.service.allowFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: http}]
  {{- end }}
{{- end }}
