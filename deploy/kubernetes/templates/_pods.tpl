{{/* What every pod has. It ends in its volumes, so that more can follow. */}}
{{- define "gpuhist.pod" -}}
automountServiceAccountToken: false
# Otherwise a Service named "gpuhist" or "dask" would set variables that these programs read.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int .Values.user }}
  fsGroup: {{ int .Values.user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: tmp
    emptyDir: {}
  - name: data
    persistentVolumeClaim:
      claimName: {{ required "set dataClaim to the claim that holds the data" .Values.dataClaim | quote }}
  - name: tls
    secret:
      secretName: {{ .Values.tlsSecret | default (print .Release.Name "-tls") | quote }}
{{- end }}

{{/* What every container has. It ends in its mounts, so that more can follow. */}}
{{- define "gpuhist.container" -}}
image: {{ required "set image to where you pushed the image of docker/Dockerfile" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: data, mountPath: /data}
  - {name: tls, mountPath: /tls, readOnly: true}
{{- end }}

{{- define "gpuhist.tls" -}}
- {name: DASK_CONFIG, value: /opt/gpuhist/hosts/tls.yaml}
{{- end }}

{{/* The operator names this Service, but would give workers its tcp:// address. */}}
{{- define "gpuhist.scheduler" -}}
tls://{{ .Release.Name }}-scheduler:8786
{{- end }}
