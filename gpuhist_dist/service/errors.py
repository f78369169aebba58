"""The refusals of the service, beside the package's own errors."""

from gpuhist_dist.errors import GPUHistError


class Forbidden(GPUHistError):
    """The token is valid, but does not allow this."""


class NoSuchJob(GPUHistError):
    pass


class Conflict(GPUHistError):
    """The request does not suit the job's state, or an earlier request."""


class TooLarge(GPUHistError):
    pass


class QueueFull(GPUHistError):
    pass
