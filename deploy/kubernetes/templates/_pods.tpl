{{/* What every pod has. It ends in its volumes, so that more can follow. */}}
{{- define "gpuhist.pod" -}}
automountServiceAccountToken: false
# Otherwise a Service named "gpuhist" or "dask" would set variables that these programs read.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  {{- /* An added capability takes effect only for root. */}}
  runAsNonRoot: {{ not .ipcLock }}
  runAsUser: {{ if .ipcLock }}0{{ else }}{{ int .Values.user }}{{ end }}
  fsGroup: {{ int .Values.user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: tmp
    emptyDir: {}
  {{- with .Values.dataClaim }}
  - name: data
    persistentVolumeClaim:
      claimName: {{ quote . }}
  {{- end }}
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
  capabilities: {drop: [ALL]{{ if .ipcLock }}, add: [IPC_LOCK]{{ end }}}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.dataClaim }}
  - {name: data, mountPath: /data}
  {{- end }}
  - {name: tls, mountPath: /tls, readOnly: true}
{{- end }}

{{- define "gpuhist.tls" -}}
- {name: DASK_CONFIG, value: /opt/gpuhist/hosts/tls.yaml}
{{- end }}

{{/* Where jobs may read and write, as a JSON list. */}}
{{- define "gpuhist.roots" -}}
{{- $roots := .Values.dataRoots | default list -}}
{{- if .Values.dataClaim }}{{ $roots = prepend $roots "/data" }}{{ end -}}
{{- if not $roots }}{{ fail "set dataClaim to the claim that holds the data, or dataRoots to its URLs" }}{{ end -}}
{{ toJson $roots }}
{{- end }}

{{/* The name of the service account, or nothing. */}}
{{- define "gpuhist.account" -}}
{{- $account := .Values.serviceAccount | default dict -}}
{{ $account.name | default (ternary .Release.Name "" (not (empty $account.create))) }}
{{- end }}

{{/* A pod that reads data, which the scheduler does not. It too ends in its volumes. */}}
{{- define "gpuhist.dataPod" -}}
{{- with include "gpuhist.account" . -}}
serviceAccountName: {{ quote . }}
{{ end -}}
{{ include "gpuhist.pod" . }}
{{- end }}

{{/* The variables of a container that reads data. It ends in its list, so that more can follow. */}}
{{- define "gpuhist.dataEnv" -}}
{{- $s3 := .Values.s3 | default dict -}}
{{- with $s3.secret -}}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{ end -}}
env:
  {{- include "gpuhist.tls" . | nindent 2 }}
  {{- with $s3.endpoint }}
  - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
  {{- end }}
  {{- with $s3.region }}
  - {name: AWS_DEFAULT_REGION, value: {{ quote . }}}
  {{- end }}
{{- end }}

{{/* The operator names this Service, but would give workers its tcp:// address. */}}
{{- define "gpuhist.scheduler" -}}
tls://{{ .Release.Name }}-scheduler:8786
{{- end }}
