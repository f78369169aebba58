"""Who may take part in a fit, and where the ranks listen."""

import socket

import dask
import pytest

from gpuhist_dist.collective import Config
from gpuhist_dist.dask.cluster import rank
from gpuhist_dist.errors import (
    CollectiveError,
)
from tests.dask.clusters import (
    matrix_on,
    one_of_another_release,
    table,
    train_locally,
    train_on_cluster,
)

X, Y = table()


def test_workers_of_another_release_are_refused(client):
    matrix = matrix_on(client)
    with (
        one_of_another_release(client) as odd,
        pytest.raises(CollectiveError, match=f"worker {odd} has gpuhist_dist 0.0.1, but the"),
    ):
        train_on_cluster(client, matrix)


def listened_on(client, fit):
    def spy():
        original, rank.seen = rank.listen, None

        def listen(network):
            rank.listen, listener = original, original(network)
            rank.seen = listener.getsockname()
            return listener

        rank.listen = listen

    client.run(spy)
    assert fit() == train_locally(X, Y)
    return list(client.run(lambda: rank.seen).values())


def test_listeners_keep_to_the_interface_and_port_range(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        low = taken.getsockname()[1]
        with dask.config.set(
            {"gpuhist.port-range": f"{low}-{low + 30}", "gpuhist.interface": "lo"}
        ):
            found = listened_on(client, lambda: train_on_cluster(client, matrix_on(client)))
        assert all(host == "127.0.0.1" and low < port <= low + 30 for host, port in found)
        with pytest.raises(CollectiveError, match=f"no port from {low} to {low}"):
            train_on_cluster(client, matrix_on(client), coll_cfg=Config(worker_port=lambda: low))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"gpuhist.interface": "absent0"}, "'absent0', but worker .* has addresses only on .*lo"),
        ({"gpuhist.port-range": "9010-9000"}, "must be like '9000-9010'"),
    ],
)
def test_wrong_network_settings_are_named(client, setting, message):
    with dask.config.set(setting), pytest.raises(ValueError, match=message):
        train_on_cluster(client, matrix_on(client))
