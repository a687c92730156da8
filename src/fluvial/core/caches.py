"""Bounded caches of plans.

Plans refer to one another, so that dropping one seldom frees much. When ever new shapes have filled the budget, all
are dropped together. Making those in use again costs a fraction of what filling it did, and no new machine code.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from fluvial.backends.resources import usable_memory
from fluvial.ir.kernel import flatten
from fluvial.ir.steps import Launch, Step, Table

if TYPE_CHECKING:
    from fluvial.core.storage import Storage

T = TypeVar("T")
_caches: weakref.WeakValueDictionary[int, PlanCache] = weakref.WeakValueDictionary()
_held: weakref.WeakSet[Storage] = weakref.WeakSet()
# Measured on transformers and convolutional networks, of the Python objects that each keeps alive.
_ENTRY_BYTES, _STEP_BYTES, _RECORDED_CALL_BYTES, _TABLE_WORD_BYTES = 1800, 2500, 300, 16
_FEWEST_KEPT = 16  # however large the plans are, or a step might never find its own


class _Budget:
    limit = min(256 << 20, usable_memory() // 16)
    spent = 0


class PlanCache(dict[Any, Any]):
    """A dict that drops its oldest entry when full. Reading it costs no more than reading a dict."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        _caches[id(self)] = self

    def remember(self, key: Any, plan: T) -> T:
        if _Budget.spent > _Budget.limit:
            forget_plans()
        elif len(self) >= self.capacity:
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # another thread made room first
                del self[next(iter(self))]
        _Budget.spent += _ENTRY_BYTES
        self[key] = plan
        return plan


def charge_for(steps: Sequence[Step], recorded_calls: int = 0) -> None:
    """Count a new plan's steps against the budget."""
    args = (arg for step in steps if isinstance(step, Launch) for arg in flatten(step.args))
    words = sum(len(arg.values) for arg in args if type(arg) is Table)
    nbytes = len(steps) * _STEP_BYTES + recorded_calls * _RECORDED_CALL_BYTES + words * _TABLE_WORD_BYTES
    _charge(nbytes)


def charge_for_holding(storages: Iterable[Storage]) -> None:
    """A plan keeps these alive after their owner has dropped them. Many plans may share one, which counts once."""
    new = {storage for storage in storages if hasattr(storage.memory, "size") and storage not in _held}  # no numbers
    _held.update(new)
    _charge(sum(storage.memory.size for storage in new))


def _charge(nbytes: int) -> None:
    _Budget.spent += min(nbytes, _Budget.limit // _FEWEST_KEPT)


def forget_plans() -> None:
    """Also for changes to what every plan takes for granted, such as the default dtype."""
    _Budget.spent = 0
    for reference in _caches.valuerefs():  # a copy, since other threads may be making caches
        if (cache := reference()) is not None:
            cache.clear()
