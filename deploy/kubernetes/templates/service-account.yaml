{{- if (.Values.serviceAccount).create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gpuhist.account" . | quote }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
