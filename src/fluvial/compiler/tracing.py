"""Recording for replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from fluvial.backends.cuda.memory import DeviceMemory
from fluvial.compiler.recorder import Recorder
from fluvial.core.device import META
from fluvial.core.dispatch import View
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor, blank, piece_of


class Source(NamedTuple):
    """A tensor from outside, as it was when the recording met it."""

    tensor: Tensor
    meta: Meta
    piece_meta: Meta
    node: Any
    view: View | None
    value: int
    offset: int


class TraceRecorder(Recorder):
    """Also notes where each input came from, so that a replay can fetch it again without running any Python."""

    is_static, takes_shortcuts = True, False
    may_read = False  # if so, reading a value only rules out a replay

    def __init__(self, first_order: float, stand_ins: Sequence[Tensor], arguments: Sequence[Tensor]) -> None:
        super().__init__(first_order)
        self.can_replay, self.ran_backward, self.argument_count = True, False, len(arguments)
        self._mark = blank(())
        self.outer_targets: set[Any] = set()  # nodes from outside that a backward pass was asked to reach
        self.sources: list[Source] = []  # the arguments, then tensors from outside as they are met
        self.numbers: dict[int, int] = {}  # of sources, by the id of their handles
        self.producers: dict[int, Callable[[], Any]] = {}  # by value
        self.first_values: dict[ref[Storage], int] = {}  # from before any write
        self.handles: list[ref[Tensor]] = []  # those made here
        self.conditions: list[tuple[Callable[[], Any], Any]] = []
        self.gradients: dict[int, int | None] = {}  # a source whose `grad` was touched, and the source that was
        # A leaf's gradient goes to the argument itself, not to the handle that stands in for it.
        self.arguments = {id(argument): self.add_source(x) for x, argument in zip(stand_ins, arguments)}

    def add_source(self, tensor: Tensor) -> int:
        piece = piece_of(tensor)
        self.numbers[id(tensor)] = self.numbers[id(piece)] = len(self.sources)
        value, offset = super().locate(piece)
        value = self.first_values.setdefault(ref(piece._storage), value)
        self.sources.append(Source(tensor, tensor._meta, piece._meta, tensor._node, tensor._view, value, offset))
        return len(self.sources) - 1

    def note_sources(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            piece = piece_of(tensor)
            if id(tensor) in self.numbers or piece._level is not None or piece._meta.device is META:
                continue
            known = self.find(piece._storage)
            is_from_outside = known is None or (piece._inner is not self._mark and id(piece) not in self.numbers)
            if is_from_outside and isinstance(piece._storage.memory, np.ndarray | DeviceMemory):
                self.add_source(tensor)

    def locate(self, tensor: Tensor) -> tuple[int, int]:
        self.note_sources((tensor,))
        return super().locate(tensor)

    def record(self, call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
        self.note_sources(operands)
        results = super().record(call, operands)
        self.handles += map(ref, results)
        return results

    def note_views(self, source: Tensor, views: Sequence[Tensor]) -> None:
        self.handles += map(ref, views)
        self.note_sources((source,))
        for view in views:
            self.claim(view)

    def claim(self, tensor: Tensor) -> None:
        """Mark a handle on memory from outside as made here. It wraps nothing, and its aliases copy that slot."""
        if tensor._level is None:
            tensor._inner = self._mark

    def note_producer(self, tensor: Tensor, produce: Callable[[], Any]) -> None:
        self.producers[self.add_input(tensor._storage, 0)[0]] = produce
        self.claim(tensor)

    def note_condition(self, read: Callable[[], Any]) -> None:
        self.conditions.append((read, read()))

    def note_gradient(self, owner: Tensor) -> None:
        super().note_gradient(owner)
        number = self.arguments.get(id(owner))
        if number is None:
            self.note_sources((owner,))
            number = self.numbers.get(id(owner))
        if number is not None and number not in self.gradients:
            self.gradients[number] = None if owner._grad is None else self.add_source(owner._grad)

    def note_targets(self, targets: Sequence[Any]) -> None:
        self.ran_backward = True
        self.outer_targets.update(node for node in targets if node.order < self.first_order)

    def note_backward(self, node: Any, propagates: bool) -> None:
        """Hooks are Python, and older nodes belong to this call alone."""
        if node.hooks or (propagates and node.order < self.first_order):
            self.forbid_replay()

    def forbid_replay(self) -> None:
        self.can_replay = False

    def before_reading(self, tensor: Tensor) -> None:
        if self.may_read:
            self.forbid_replay()
            return super().before_reading(tensor)
        raise error(
            RuntimeError,
            "a static plan cannot read a tensor's value, since its Python does not run again when that changes."
            " Use `where` in place of a branch, read the value outside, or use `compile` without `static=True`.",
        )
