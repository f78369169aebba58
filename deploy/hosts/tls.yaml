# Dask's settings for a cluster that admits only holders of its certificate. DASK_CONFIG names it.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "/tls/ca.crt"
      scheduler: {cert: "/tls/tls.crt", key: "/tls/tls.key"}
      worker: {cert: "/tls/tls.crt", key: "/tls/tls.key"}
      client: {cert: "/tls/tls.crt", key: "/tls/tls.key"}
  # The HTTP ports ask for no certificate, so they answer nothing but /health.
  scheduler:
    http: {routes: [distributed.http.health]}
  worker:
    http: {routes: [distributed.http.health]}
