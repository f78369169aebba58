"""Jobs on files: one specification and one runner, for the command line and the service.

    job = parse_job(read_document(text))          # refuses a bad job, naming the field
    outcome = run_job(job, client, monitor)       # with no client, in this process

Importing `spec` is cheap. The runner loads Arrow, and Dask only when it is given a client.
"""
