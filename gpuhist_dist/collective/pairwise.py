"""Sums over ranks, built from messages that go straight from each rank to every other."""

import itertools
from collections.abc import Callable
from types import ModuleType

from gpuhist_dist.backend import Array

# Sends to and receives from each peer at once, and returns when all has arrived.
Exchange = Callable[[dict[int, Array], dict[int, Array]], None]

# Up to this much traffic per rank, saving a round trip is worth more than saving bytes.
ONE_STEP_BYTES = 128 * 1024


def sum_pairwise(
    words: Array, rank: int, size: int, exchange: Exchange, xp: ModuleType, *, everywhere: bool
) -> None:
    """Sum a flat array in place: all of it, or unless `everywhere` only this rank's share.

    A large sum is a reduce-scatter and an all-gather, in which a rank sends 2(size - 1)/size
    times the array. No all-reduce sends less.
    """
    peers = [(rank + step) % size for step in range(1, size)]
    if everywhere and (size == 2 or words.nbytes * len(peers) <= ONE_STEP_BYTES):
        _add_from_peers(words, dict.fromkeys(peers, words), exchange, xp)
        return
    bounds = itertools.pairwise(len(words) * share // size for share in range(size + 1))
    shares = [words[begin:end] for begin, end in bounds]
    theirs = {peer: shares[peer] for peer in peers}
    _add_from_peers(shares[rank], theirs, exchange, xp)
    if everywhere:
        exchange(dict.fromkeys(peers, shares[rank]), theirs)


def _add_from_peers(
    total: Array, outgoing: dict[int, Array], exchange: Exchange, xp: ModuleType
) -> None:
    terms = xp.empty((len(outgoing), len(total)), total.dtype)
    incoming = {peer: terms[index] for index, peer in enumerate(outgoing)}
    exchange(outgoing, incoming)
    for term in incoming.values():
        total += term
