"""Graphs with a task for each partition.

The tasks go in one layer. With `dask.delayed` each would have its own, and Dask's time for a graph
grows with the square of its layers.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, Future

from gpuhist_dist.dask.cluster.futures import fetch


def graph_over(
    name: str, tasks: dict[Any, Any], inputs: Sequence[Delayed | Future]
) -> HighLevelGraph:
    """`tasks` may name the keys of the inputs."""
    futures = {each.key: each for each in inputs if isinstance(each, Future)}
    by_layer: dict[Any, Any] = {
        each.__dask_layers__(): each for each in inputs if isinstance(each, Delayed)
    }
    return HighLevelGraph.from_collections(name, tasks | futures, list(by_layer.values()))


def as_partitions(name: str, values: Iterable[Any]) -> list[Delayed]:
    layer = {(name, index): value for index, value in enumerate(values)}
    graph = graph_over(name, layer, [])
    return [Delayed(key, graph, layer=name) for key in layer]


def summarize(
    client: Client, function: Callable[[Any], Any], partitions: Sequence[Delayed | Future]
) -> list[Any]:
    """The function's result for each partition."""
    name = f"gpuhist-summary-{uuid.uuid4().hex}"
    tasks = {(name, index): (function, each.key) for index, each in enumerate(partitions)}
    return fetch(client, client.get(graph_over(name, tasks, partitions), list(tasks), sync=False))
