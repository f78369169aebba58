# The image of docker/Dockerfile, as pushed to your registry. Required.
image: ""
imagePullSecrets: []

# A claim that every pod can mount at once (ReadWriteMany), as /data.
dataClaim: ""

# URLs under which jobs may read and write too, such as s3://bucket/team. This or dataClaim is
# required. Relative paths count from the first root, which is /data if there is a claim.
dataRoots: []

# For the pods that read data: the workers, and the service or the DaskJob's runner.
s3:
  # A Secret whose keys become variables: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secret: ""
  # For a store other than Amazon's, such as https://minio.example.org.
  endpoint: ""
  region: ""

# The account of those pods, through which a cloud's role can take the place of a Secret.
serviceAccount:
  # An account that exists; or, with create, its name, which is otherwise the release's.
  name: ""
  create: false
  # For the one that is created, such as eks.amazonaws.com/role-arn.
  annotations: {}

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
  # For InfiniBand or RoCE between pods.
  rdma:
    # What your RDMA device plugin calls an adapter, such as rdma/hca_shared_devices_a.
    resource: ""
    # Needed unless the container runtime lets pods lock unlimited memory. The workers then run as
    # root, with the capability IPC_LOCK alone, which the baseline and restricted standards refuse.
    ipcLock: false
  # Such as NCCL_DEBUG or UCX_TLS.
  env: {}
  nodeSelector: {}
  runtimeClassName: ""
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
