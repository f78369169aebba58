"""The errors and warnings that the package raises on purpose."""


class GPUHistError(ValueError):
    """Base of all our errors. A ValueError, as XGBoostError is, so existing handlers catch it."""


class ParameterError(GPUHistError):
    """A parameter is unknown, out of range or impossible beside another."""


class DataError(GPUHistError):
    """The rows, labels or weights cannot be used as given."""


class ModelError(GPUHistError):
    """A model file is damaged or of a kind that is not supported."""


class DeviceError(GPUHistError):
    """The GPU is absent, unusable or too small."""


class StorageError(GPUHistError):
    """A file of ours could not be written or read back."""


class CollectiveError(GPUHistError):
    """Ranks could not reach each other, or one of them is gone."""


class SynchronizationError(GPUHistError):
    """`debug_synchronize` found a rank whose tree differs from rank 0's."""


class TrainingStopped(GPUHistError):
    """A job was asked to save its progress and stop. Callers of the library never see this."""


class GPUHistWarning(UserWarning):
    """Base of all our warnings."""
