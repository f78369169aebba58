{{- if not .Values.job }}
{{- $labels := dict "app.kubernetes.io/name" "gpuhist" "app.kubernetes.io/instance" .Release.Name | toJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote .Release.Name }}
spec:
  # Two services cannot share a state folder.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      {{- include "gpuhist.dataPod" . | nindent 6 }}
        - name: state
          persistentVolumeClaim: {claimName: {{ .Release.Name }}-state}
      terminationGracePeriodSeconds: 60
      containers:
        - name: service
          {{- include "gpuhist.container" . | nindent 10 }}
            - {name: state, mountPath: /state}
          command:
            - gpuhist
            - serve
            - --host=0.0.0.0
            - --port=8765
            - --state=/state/gpuhist
            {{- range include "gpuhist.roots" . | fromJsonArray }}
            - {{ print "--data-root=" . | quote }}
            {{- end }}
            - --scheduler={{ include "gpuhist.scheduler" . }}
          {{- include "gpuhist.dataEnv" . | nindent 10 }}
            - name: GPUHIST_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.service.tokenSecret | default (print .Release.Name "-token") | quote }}
                  key: token
          resources: {{ toJson .Values.client.resources }}
          ports:
            - {name: http, containerPort: 8765}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  name: {{ quote .Release.Name }}
spec:
  selector: {{ $labels }}
  ports:
    - {name: http, port: 8765, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-state
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.service.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.service.storage }}}
{{- end }}
