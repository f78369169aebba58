"""A module for each kind in `spec.JOB_KINDS`, with `run(job, executor, destination)`."""
