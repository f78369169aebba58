"""Says in one line which layout was chosen, and why."""

from collections import Counter

from gpuhist_dist.dask.layout.choice import MARGIN, LayoutChoice, Profiles
from gpuhist_dist.dask.layout.costs import Estimate
from gpuhist_dist.dask.layout.hardware import LinkSpeed, nearest_link
from gpuhist_dist.terminal import counted

SPLIT_NAMES = {"row": "rows", "col": "columns"}


def describe(layout: Estimate, n_workers: int) -> str:
    text = f"{len(layout.workers)} of {counted(n_workers, 'worker')}"
    if len(layout.workers) == 1:
        return text
    packing = ", with packed sums" if layout.pack_above else ""
    return f"{text}, split by {SPLIT_NAMES[layout.split]}{packing}"


def describe_link(link: LinkSpeed) -> str:
    return f"{_figure(link.latency * 1e3)} ms, {_figure(link.bandwidth / 1e9)} GB/s"


def explain(choice: LayoutChoice, chosen: Estimate) -> str:
    """It compares the choice with all the workers or, if it is that, with one."""
    count, ordered = len(choice.cluster), choice.ordered()
    line = f"Training on {describe(chosen, count)}: "
    if count == 1:
        return line + "the cluster has no other"
    if not chosen.fits:
        return line + "memory looks short in every layout"
    takes_all = len(chosen.workers) == count
    other = choice.estimate(ordered[:1] if takes_all else ordered, choice.splits[0])
    name = "one worker" if takes_all else f"all {count} by {SPLIT_NAMES[other.split]}"
    line += f"about {_figure(chosen.seconds)} s"
    if not other.fits:
        return f"{line}, and memory looks short on {name}"
    line += f", against {_figure(other.seconds)} s on {name}{_reason(other, chosen, ordered)}"
    if len(chosen.workers) > 1 and len(choice.splits) > 1:
        group = [worker for worker in ordered if worker.address in chosen.workers]
        (split,) = set(choice.splits) - {chosen.split}
        seconds = choice.estimate(group, split).seconds
        line += f"; {len(group)} by {SPLIT_NAMES[split]} would take {_figure(seconds)} s"
    link = chosen.link or other.link
    assert link is not None
    if nearest_link(choice.links, link.size, link.between_hosts):
        return f"{line} (links: {describe_link(link)})"
    return f"{line} (even on the quickest links)"


def _reason(other: Estimate, chosen: Estimate, cluster: Profiles) -> str:
    if other.paged and not chosen.paged:
        return ", where the bins would not fit in memory"
    if len(other.workers) == 1 or other.seconds < chosen.seconds:
        return ""
    if other.computing > chosen.computing / MARGIN**2 > other.summing:
        sharing = Counter(worker.processor for worker in cluster)
        for worker in cluster:
            if sharing[worker.processor] * worker.threads > worker.cores:
                return f", which share {'a GPU' if worker.on_gpu else 'cores'}"
        return ", which would have too little work each"
    extra = {
        "sums between them": other.summing - chosen.summing,
        "moving rows": other.moving_rows - chosen.moving_rows,
        "starting them": other.starting - chosen.starting,
    }
    cause = max(extra, key=extra.__getitem__)
    return f", where {cause} would take {_figure(extra[cause])} s more"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}"
