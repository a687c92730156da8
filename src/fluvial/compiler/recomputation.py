"""Activation checkpointing in a recording: what a marked stretch computed is computed again for its later readers."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fluvial.compiler.graph import Entry
from fluvial.core.primitive import read_operands
from fluvial.primitives.mutation import copy


class Stretch(NamedTuple):
    """The values from `first` up to `end`. Only its `results` are meant to outlive it."""

    first: int
    end: int
    results: tuple[int, ...]


def _needed(entry: Entry) -> list[int]:
    call, places, _ = entry
    return [places[number][0] for number in (range(2) if call.primitive is copy else read_operands(call))]


def repeatable(entries: Sequence[Entry], stretches: Sequence[Stretch]) -> dict[int, tuple[Entry, Stretch]]:
    """For each value that can be computed again, the entry that makes it, and the outermost stretch around that."""
    found: dict[int, tuple[Entry, Stretch]] = {}
    firsts = [first for _, _, first in entries]
    for stretch in stretches:  # one inside another comes before it
        for entry in entries[bisect.bisect_left(firsts, stretch.first) : bisect.bisect_left(firsts, stretch.end)]:
            call, places, first = entry
            is_own_write = call.primitive is copy and places[0][0] in found and found[places[0][0]][1] is stretch
            if not call.primitive.is_effect and (call.primitive is not copy or is_own_write):
                found |= dict.fromkeys(range(first, first + len(call.results)), (entry, stretch))
        for result in stretch.results:
            found.pop(result, None)
    return found


class Recomputation:
    """`entries` has the repeats put in, each just before its first reader. They make the values from `start` on."""

    def __init__(self, entries: Sequence[Entry], stretches: Sequence[Stretch], start: int) -> None:
        self.makers, self.numbers = repeatable(entries, stretches), itertools.count(start)
        self.again: dict[int, int] = {}  # the value that stands in for each that has been repeated
        self.overwritten: set[int] = set()
        self.entries: list[Entry] = []
        for entry in entries:
            call, places, first = entry
            late = {value for value in _needed(entry) if value in self.makers and first >= self.makers[value][1].end}
            if call.primitive is copy:  # its destination has to stay the very same memory
                late.discard(places[0][0])
                self.overwritten.add(places[0][0])
            for value in sorted(late):
                self._repeat(value)
            self._add(entry, first, late)

    def _add(self, entry: Entry, first: int, replaced: Collection[int]) -> None:
        places = [(self.again.get(value, value) if value in replaced else value, offset) for value, offset in entry[1]]
        self.entries.append((entry[0], tuple(places), first))

    def _repeat(self, value: int) -> None:
        stretch, inside = self.makers[value][1], [value]
        chain: dict[int, Entry] = {}
        for wanted in inside:  # grows as it is walked
            entry = self.makers[wanted][0]
            if wanted not in self.again and chain.setdefault(entry[2], entry) is entry:
                own = [needed for needed in _needed(entry) if self.makers.get(needed, (0, 0))[1] is stretch]
                if not self.overwritten.isdisjoint(set(_needed(entry)) - set(own)):
                    return  # it needs what something outside the stretch was before a write
                inside += (needed for needed in own if needed not in inside)
        for first, entry in sorted(chain.items()):
            new = [next(self.numbers) for _ in entry[0].results]
            self._add(entry, new[0], inside)
            self.again.update(zip(itertools.count(first), new))
