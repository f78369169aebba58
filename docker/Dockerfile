# From the root of a clone:
#
#   docker build -f docker/Dockerfile -t gpuhist:gpu .
#   docker build -f docker/Dockerfile -t gpuhist:cpu --target cpu .
#
# CUDA's libraries come from wheels, so the base needs none: the host's driver is enough.

# Any image of Debian 12, Ubuntu 24.04 or a later release.
ARG BASE=debian:12-slim

FROM ${BASE} AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates openssl python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --non-unique --uid 1000 --create-home gpuhist \
    && install --directory --owner gpuhist /data /state /tls
COPY deploy/hosts /opt/gpuhist/hosts
COPY docker/healthy /usr/local/bin/healthy
# The caches of compiled kernels are under /tmp, so that any user and a read-only root will do.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    CUPY_CACHE_DIR=/tmp/cache/cupy \
    XDG_CACHE_HOME=/tmp/cache
WORKDIR /data
EXPOSE 8765
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s \
    CMD ["healthy", "http://127.0.0.1:8765/healthz"]
CMD ["gpuhist", "serve", "--host", "0.0.0.0", "--port", "8765", "--state", "/state", "--data-root", "/data"]

FROM runtime AS source
COPY pyproject.toml constraints.txt README.md /source/
COPY gpuhist_dist /source/gpuhist_dist
ENV PIP_NO_CACHE_DIR=1
RUN python3 -m venv /opt/venv

FROM source AS cpu-packages
# A bundle of authorities, for networks that need their own.
ARG PIP_CERT
RUN pip install --constraint /source/constraints.txt "/source[service,s3,delta]"

FROM source AS gpu-packages
ARG PIP_CERT
# cuda12 for a driver older than 580; cuda13,ucx13 adds UCX.
ARG EXTRAS=cuda13
RUN pip install --constraint /source/constraints.txt "/source[service,s3,delta,${EXTRAS}]"

FROM runtime AS cpu
COPY --from=cpu-packages /opt/venv /opt/venv
USER 1000

FROM runtime AS gpu
# Without these NCCL finds no InfiniBand or RoCE adapter, and uses TCP.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ibverbs-providers libibverbs1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=gpu-packages /opt/venv /opt/venv
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
