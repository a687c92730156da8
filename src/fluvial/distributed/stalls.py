"""Works out, from what the ranks say they are waiting for, whether they can ever go on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple


class Stall(NamedTuple):
    """The operation that a rank is waiting for, and all that it has begun."""

    channel: Hashable
    number: int
    peers: tuple[int, ...]
    description: str
    begun: Counter[Hashable]
    has_other_threads: bool  # that communicate, and so might begin more

    def lacks(self, begun: Counter[Hashable]) -> bool:
        """Whether a peer that has `begun` these operations has yet to begin this one."""
        return begun[self.channel] < self.number


def deadlocked(stalls: Mapping[int, Stall]) -> dict[int, Stall]:
    """The ranks that wait for each other in a cycle, and those that wait for them. A busy rank is in no cycle."""
    stuck = {rank: stall for rank, stall in stalls.items() if not stall.has_other_threads}
    while True:
        remaining = {
            rank: stall
            for rank, stall in stuck.items()
            if any(peer in stuck and stall.lacks(stuck[peer].begun) for peer in stall.peers)
        }
        if len(remaining) == len(stuck):
            return stuck
        stuck = remaining


def by_rank(doings: Mapping[int, str]) -> str:
    """A line for each thing that ranks are doing.

    >>> print(by_rank({0: "began a sum", 1: "began a gather", 2: "began a sum"}))
      ranks 0, 2: began a sum
      rank 1: began a gather
    """
    alike: dict[str, list[str]] = {}
    for rank, doing in doings.items():
        alike.setdefault(doing, []).append(str(rank))
    return "\n".join(f"  rank{'s' * (len(ranks) > 1)} {', '.join(ranks)}: {doing}" for doing, ranks in alike.items())


def survey(ranks: tuple[int, ...], stalls: Mapping[int, Stall], finished: Mapping[int, object]) -> str:
    def doing(rank: int) -> str:
        if rank in finished:
            return "failed" if finished[rank] is None else "finished"
        if rank not in stalls:
            return "no answer, so busy or stuck outside communication"
        stall = stalls[rank]
        return f"waiting for the {stall.description}" + (f", with ranks {list(stall.peers)}" if stall.peers else "")

    return by_rank({rank: doing(rank) for rank in ranks})
