"""A busy cluster hands results over slowly, which must not fail a job."""

import time

from gpuhist_dist.dask.cluster.polling import CHECK_SECONDS
from gpuhist_dist.dask.cluster.task_runner import DaskTaskRunner


class SlowToSend:
    def __reduce__(self):
        time.sleep(3 * CHECK_SECONDS)
        return str, ("arrived",)


def test_a_result_may_take_longer_to_fetch_than_the_wait_between_checks(server):
    with server.dask_client() as client:
        assert DaskTaskRunner(client).map(lambda _: SlowToSend(), [0]) == ["arrived"]
