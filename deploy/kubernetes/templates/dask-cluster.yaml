{{- if not .Values.job }}
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: {{ quote .Release.Name }}
spec:
  {{- include "gpuhist.cluster" . | nindent 2 }}
{{- end }}
