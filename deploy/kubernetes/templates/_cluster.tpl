{{/* The spec of a DaskCluster, for the service and for a DaskJob alike. */}}
{{- define "gpuhist.cluster" -}}
{{- $workers := .Values.workers -}}
{{- $rdma := $workers.rdma | default dict -}}
{{- $forWorkers := dict "Values" .Values "Release" .Release "ipcLock" $rdma.ipcLock -}}
scheduler:
  spec:
    {{- include "gpuhist.pod" . | nindent 4 }}
    containers:
      - name: scheduler
        {{- include "gpuhist.container" . | nindent 8 }}
        command: [dask, scheduler, --protocol, tls, --no-dashboard]
        env:
          {{- include "gpuhist.tls" . | nindent 10 }}
        resources: {{ toJson .Values.scheduler.resources }}
        ports:
          - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          - {name: http-dashboard, containerPort: 8787, protocol: TCP}
        readinessProbe:
          httpGet: {path: /health, port: http-dashboard}
          timeoutSeconds: 10
        livenessProbe:
          httpGet: {path: /health, port: http-dashboard}
          initialDelaySeconds: 30
          timeoutSeconds: 10
          failureThreshold: 12
  service:
    type: ClusterIP
    selector:
      dask.org/cluster-name: {{ quote .Release.Name }}
      dask.org/component: scheduler
    # The operator looks these up by name. The second serves only /health.
    ports:
      - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
worker:
  replicas: {{ int $workers.replicas }}
  spec:
    {{- include "gpuhist.dataPod" $forWorkers | nindent 4 }}
      - name: shared-memory
        emptyDir: {medium: Memory, sizeLimit: {{ quote $workers.sharedMemory }}}
    nodeSelector: {{ toJson $workers.nodeSelector }}
    tolerations: {{ toJson $workers.tolerations }}
    {{- with $workers.runtimeClassName }}
    runtimeClassName: {{ quote . }}
    {{- end }}
    containers:
      - name: worker
        {{- include "gpuhist.container" $forWorkers | nindent 8 }}
          - {name: shared-memory, mountPath: /dev/shm}
        {{- $resources := deepCopy $workers.resources }}
        {{- with $rdma.resource }}
        {{- $resources = mergeOverwrite $resources (dict "limits" (dict . "1")) }}
        {{- end }}
        {{- if $workers.gpus }}
        {{- $resources = mergeOverwrite $resources (dict "limits" (dict "nvidia.com/gpu" (toString $workers.gpus))) }}
        command: [dask, cuda, worker]
        {{- else }}
        command: [dask, worker]
        {{- end }}
        args: [--name, $(DASK_WORKER_NAME), --no-dashboard]
        {{- include "gpuhist.dataEnv" . | nindent 8 }}
          - {name: DASK_SCHEDULER_ADDRESS, value: {{ include "gpuhist.scheduler" . | quote }}}
          {{- range $name, $value := $workers.env }}
          - {name: {{ quote $name }}, value: {{ quote $value }}}
          {{- end }}
        resources: {{ toJson $resources }}
{{- end }}
