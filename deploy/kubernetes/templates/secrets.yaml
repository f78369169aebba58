{{/* An upgrade keeps what was generated before, which running pods and clients still use. */}}
{{- if not .Values.tlsSecret }}
{{- $name := print .Release.Name "-tls" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
type: kubernetes.io/tls
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
data: {{ toJson .data }}
{{- else }}
{{- $authority := genCA "gpuhist-authority" 825 }}
{{- $cluster := genSignedCert "gpuhist-cluster" nil nil 825 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $cluster.Cert }}
  tls.key: {{ b64enc $cluster.Key }}
{{- end }}
{{- end }}
{{- if not (or .Values.job .Values.service.tokenSecret) }}
{{- $name := print .Release.Name "-token" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
data: {{ toJson .data }}
{{- else }}
data:
  token: {{ randAlphaNum 48 | b64enc }}
{{- end }}
{{- end }}
