"""How margins relate to predictions, and to the intercept as a model file stores it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.objectives import portable

Floats = NDArray[np.float32]
SMALL = np.float32(1e-6)


class Link:
    """The identity, and the base of the others."""

    def apply(self, backend: Backend, margins: Array, out: Array) -> None:
        """Fill `out` from `margins`; both are contiguous float32 [outputs, rows]."""
        out[...] = margins

    def margins(self, base_score: Floats) -> Any:
        return base_score

    def broken_range(self, base_score: Floats) -> str | None:
        """The range that base_score must lie in, in words, or None if it does."""
        return None


class Logit(Link):
    def apply(self, backend: Backend, margins: Array, out: Array) -> None:
        backend.kernels.apply_link("sigmoid32", margins, out)

    def margins(self, base_score: Floats) -> Any:
        return [-portable.log(1 / p - 1) for p in np.clip(base_score, SMALL, 1 - SMALL)]

    def broken_range(self, base_score: Floats) -> str | None:
        return None if ((base_score >= 0) & (base_score <= 1)).all() else "between 0 and 1"


class Log(Link):
    def apply(self, backend: Backend, margins: Array, out: Array) -> None:
        backend.kernels.apply_link("exp32", margins, out)

    def margins(self, base_score: Floats) -> Any:
        return [portable.log(mean) for mean in base_score]

    def broken_range(self, base_score: Floats) -> str | None:
        return None if (base_score > 0).all() else "above 0"


class UnitStep(Link):
    def apply(self, backend: Backend, margins: Array, out: Array) -> None:
        backend.kernels.apply_link("step", margins, out)


class Softmax(Link):
    def apply(self, backend: Backend, margins: Array, out: Array) -> None:
        backend.kernels.softmax_probabilities(margins, out)


class Sorted(Link):
    def apply(self, backend: Backend, margins: Array, out: Array) -> None:
        backend.kernels.sort_outputs(margins, out)


class CumulativeSoftplus(Link):
    """Each margin after the first is, through a softplus, the gap to the output before."""

    def apply(self, backend: Backend, margins: Array, out: Array) -> None:
        backend.kernels.cumulative_softplus(margins, out)

    def margins(self, base_score: Floats) -> Any:
        gaps = np.maximum(np.diff(base_score) - SMALL, SMALL).tolist()
        return [base_score[0], *(gap + portable.log(1 - portable.exp(-gap)) for gap in gaps)]


IDENTITY = Link()
