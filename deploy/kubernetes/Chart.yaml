apiVersion: v2
name: gpuhist
description: The gpuhist training service, or one training job, on a Dask cluster of GPU workers
version: 0.2.0
kubeVersion: ">=1.25.0-0"
