{{- if .Values.job }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-job
data:
  job.yaml: {{ toJson .Values.job }}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: {{ quote .Release.Name }}
spec:
  cluster:
    spec:
      {{- include "gpuhist.cluster" . | nindent 6 }}
  job:
    spec:
      {{- include "gpuhist.dataPod" . | nindent 6 }}
        - name: job
          configMap: {name: {{ .Release.Name }}-job}
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: wait-for-workers
          {{- include "gpuhist.container" . | nindent 10 }}
          command:
            - python
            - /opt/gpuhist/hosts/wait_for_workers.py
            - {{ include "gpuhist.scheduler" . }}
            - {{ mul .Values.workers.replicas (max 1 .Values.workers.gpus) | quote }}
            - --timeout=3600
          env:
            {{- include "gpuhist.tls" . | nindent 12 }}
          resources: {{ toJson .Values.client.resources }}
      containers:
        - name: train
          {{- include "gpuhist.container" . | nindent 10 }}
            - {name: job, mountPath: /job, readOnly: true}
          command:
            - gpuhist
            - train
            - /job/job.yaml
            - --scheduler={{ include "gpuhist.scheduler" . }}
            {{- $root := include "gpuhist.roots" . | fromJsonArray | first | trimSuffix "/" }}
            - {{ print "--checkpoint-dir=" $root "/checkpoints/" .Release.Name | quote }}
          {{- include "gpuhist.dataEnv" . | nindent 10 }}
          resources: {{ toJson .Values.client.resources }}
{{- end }}
