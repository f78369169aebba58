"""What the LambdaRank kernels read and write. The CUDA struct is generated from this."""

from typing import Annotated, NamedTuple

from numpy import float32, int64

from gpuhist_dist.backend.arrays import Array


class Pairing(NamedTuple):
    n_queries: int
    n_rows: int
    pairs: int  # how many top rows pair with all others, or how many partners each row draws
    by_distance: int  # whether a pair's weight is divided by the distance between its scores
    n_biases: int  # positions whose bias is estimated; 0 for none
    starts: Annotated[Array, int64]  # [queries + 1]
    gains: Annotated[Array, float32]  # [rows], which rise with the label
    order: Annotated[Array, int64]  # [rows]: each query's rows by falling score
    by_gain: Annotated[Array, int64]  # [rows]: and by falling gain
    discounts: Annotated[Array, float32]  # [longest query], for NDCG
    ideal_dcgs: Annotated[Array, float32]  # [queries]: the best possible DCG
    cumulative_relevance: Annotated[Array, "float2"]  # [rows, 2], for MAP
    bias: Annotated[Array, float32]  # [2, n_biases]: of the better and of the worse row of a pair
    costs: Annotated[Array, int64]  # [2, n_biases], likewise, in units of 2**-24
    sums: Annotated[Array, int64]  # [rows, 3], in `order`: gradient, hessian, |lambda|; in 2**-32
