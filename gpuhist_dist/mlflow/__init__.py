"""MLflow's flavour for our models, with the functions that its own flavours have."""

from gpuhist_dist.extras import import_extra

import_extra("mlflow", "mlflow", "gpuhist_dist.mlflow")

from gpuhist_dist.mlflow.autologging import autolog  # noqa: E402
from gpuhist_dist.mlflow.flavor import load_model, log_model, save_model  # noqa: E402

__all__ = ["autolog", "load_model", "log_model", "save_model"]
