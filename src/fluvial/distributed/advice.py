"""Lets a search over a whole step follow global tensors, and then choose their layouts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fluvial.core.state import state

if TYPE_CHECKING:
    from fluvial.core.primitive import Call
    from fluvial.core.tensor import Tensor
    from fluvial.distributed.plans import Plan


class Advisor:
    """This one sees nothing and changes nothing."""

    sees_every_pin = False  # if so, even a `to_global` that changes nothing makes a new tensor
    overrides_pins = False  # if so, `to_global` only changes placements

    def revise(self, call: Call, plan: Plan) -> Plan:
        return plan

    def note_op(self, call: Call, plan: Plan, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        pass

    def note_conversion(self, source: Tensor, result: Tensor, is_pinned: bool) -> None:
        """Unless the program has pinned it, `result` would have whatever sbp `source` had."""

    def note_write(self, destination: Tensor, source: Tensor) -> None:
        pass

    def note_gradient(self, leaf: Tensor, gradient: Tensor) -> None:
        pass


@contextlib.contextmanager
def advised_by(advisor: Advisor | None) -> Iterator[None]:
    outer, state.advisor = state.advisor, advisor
    try:
        yield
    finally:
        state.advisor = outer
