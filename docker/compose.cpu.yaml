# The same without GPUs:
#
#   TARGET=cpu docker compose -f docker/compose.yaml -f docker/compose.cpu.yaml up --build
services:
  workers:
    command: [dask, worker, "tls://scheduler:8786", --no-dashboard]
    deploy: !reset {}
