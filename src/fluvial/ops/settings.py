"""Switches that allow PyTorch to trade exactness for speed. fluvial is deterministic and exact under any of them."""

from __future__ import annotations

import types

from fluvial.core.errors import error

__all__ = [
    "are_deterministic_algorithms_enabled", "get_float32_matmul_precision",
    "is_deterministic_algorithms_warn_only_enabled", "set_float32_matmul_precision", "use_deterministic_algorithms",
]  # fmt: skip

_chosen = types.SimpleNamespace(is_deterministic=False, only_warns=False, matmul_precision="highest")


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for the same bits on every run. Every op gives them anyway."""
    if not isinstance(mode, bool) or not isinstance(warn_only, bool):
        raise error(TypeError, f"expected True or False, but got {mode!r} and {warn_only!r}.")
    _chosen.is_deterministic, _chosen.only_warns = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given.

    >>> are_deterministic_algorithms_enabled()
    False
    """
    return _chosen.is_deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given as `warn_only`."""
    return _chosen.only_warns


def set_float32_matmul_precision(precision: str) -> None:
    """The least precision that float32 products may have. On the CPU they always have the highest."""
    if precision not in ("highest", "high", "medium"):
        raise error(RuntimeError, f"expected 'highest', 'high' or 'medium', but got {precision!r}.")
    _chosen.matmul_precision = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given.

    >>> get_float32_matmul_precision()
    'highest'
    """
    return _chosen.matmul_precision
