# The image of docker/Dockerfile, as pushed to your registry. Required.
image: ""
imagePullSecrets: []

# A claim that every pod can mount at once (ReadWriteMany), as /data. Required.
dataClaim: ""

# The text of a job file, given with --set-file. The release is then one DaskJob, with no service.
job: ""

# Who owns what the pods write.
user: 1000

# A Secret with ca.crt, tls.crt and tls.key, for the Dask cluster. One is generated if unset.
tlsSecret: ""

# The pod that runs jobs: the service, or the DaskJob's runner.
client:
  resources:
    requests: {cpu: "1", memory: 4Gi}

service:
  # A Secret with the key "token". One is generated if unset.
  tokenSecret: ""
  # For the job store, checkpoints and models. It is kept when the release is uninstalled.
  storage: 20Gi
  storageClass: ""
  # The peers of a NetworkPolicy who may reach the service: by default, its own namespace.
  allowFrom:
    - podSelector: {}

scheduler:
  resources:
    requests: {cpu: "1", memory: 2Gi}

workers:
  replicas: 2
  # For each pod, which starts a worker for each. With 0 it starts one worker, on the CPU.
  gpus: 1
  resources:
    requests: {cpu: "4", memory: 16Gi}
  # NCCL passes data between the GPUs of a pod through this.
  sharedMemory: 2Gi
  # Such as NCCL_DEBUG or UCX_TLS.
  env: {}
  nodeSelector: {}
  runtimeClassName: ""
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
