"""What the client raises."""

from gpuhist_dist.errors import GPUHistError, ParameterError


class ServiceError(GPUHistError):
    """The service refused a request, or did not answer.

    Attributes:
        status: The HTTP status, or None if there was no answer.
        field: The job's field, or the request's parameter, that is at fault, if one is.
    """

    status: int | None = None
    field: str | None = None


class InvalidRequest(ServiceError, ParameterError):
    """A job or a request is not valid. `field` says where."""


class Unreachable(ServiceError):
    """The service did not answer. It may be restarting."""
