"""Bounded caches of plans."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, TypeVar

T = TypeVar("T")
_caches: weakref.WeakValueDictionary[int, PlanCache] = weakref.WeakValueDictionary()


class PlanCache(dict[Any, Any]):
    """A dict that drops its oldest entry when full. Reading it costs no more than reading a dict."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        _caches[id(self)] = self

    def remember(self, key: Any, plan: T) -> T:
        if len(self) >= self.capacity:
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # another thread made room first
                del self[next(iter(self))]
        self[key] = plan
        return plan


def forget_plans() -> None:
    """For changes to what every plan takes for granted, such as the default dtype."""
    for cache in list(_caches.values()):
        cache.clear()
