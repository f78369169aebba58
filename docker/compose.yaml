# The service, a scheduler, and a worker for each GPU of this machine:
#
#   export GPUHIST_TOKEN=$(openssl rand -hex 32) DATA=/path/to/data
#   docker compose -f docker/compose.yaml up --build
#
# For S3, also export S3_ROOT=s3://bucket/team, and whichever variables of x-data-access you need.
# Only the service's port is published, and only to this machine.
name: gpuhist

# Passed on from your shell, to the two that read data. One that is unset there stays unset.
x-data-access: &data-access
  DASK_CONFIG: /tls/dask.yaml
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

x-member: &member
  image: gpuhist:${TARGET:-gpu}
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  environment:
    DASK_CONFIG: /tls/dask.yaml
  volumes:
    - tls:/tls:ro
    - ${DATA:?set DATA to the absolute path of the data folder}:/data

services:
  certificates:
    image: gpuhist:${TARGET:-gpu}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${TARGET:-gpu}
    command: [/opt/gpuhist/hosts/make-certificates.sh, /tls]
    volumes: ["tls:/tls"]
    healthcheck: {disable: true}

  scheduler:
    <<: *member
    command: [dask, scheduler, --protocol, tls, --no-dashboard]
    healthcheck:
      test: [CMD, healthy, "http://127.0.0.1:8787/health"]
    depends_on:
      certificates: {condition: service_completed_successfully}

  workers:
    <<: *member
    command: [dask, cuda, worker, "tls://scheduler:8786", --no-dashboard]
    environment: *data-access
    shm_size: 2gb # NCCL passes data between GPUs through shared memory
    healthcheck: {disable: true} # each worker has a nanny, which replaces it
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    depends_on:
      scheduler: {condition: service_healthy}

  service:
    <<: *member
    command:
      - gpuhist
      - serve
      - --host=0.0.0.0
      - --port=8765
      - --state=/state
      - --data-root=/data
      - --data-root=${S3_ROOT:-/data}
      - --scheduler=tls://scheduler:8786
    environment:
      <<: *data-access
      GPUHIST_TOKEN: ${GPUHIST_TOKEN:?set GPUHIST_TOKEN to a long random text}
    ports: ["127.0.0.1:8765:8765"]
    stop_grace_period: 1m # running jobs save their checkpoints
    volumes:
      - tls:/tls:ro
      - state:/state
      - ${DATA}:/data
    depends_on:
      scheduler: {condition: service_healthy}

volumes:
  state:
  tls:
