"""Tensors as text, laid out as PyTorch does it."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from fluvial.core.dispatch import refresh
from fluvial.core.errors import error
from fluvial.core.host import read
from fluvial.core.promotion import default_of
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, method
from fluvial.func.batching import Batching
from fluvial.ir.dtypes import Kind

__all__ = ["set_printoptions"]


class _Options(NamedTuple):
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_options = _Options()
_PROFILES = {"default": _Options(), "short": _Options(precision=2, edgeitems=2), "full": _Options(threshold=math.inf)}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. One of over `threshold` elements shows only `edgeitems` at each end of a dimension.

    `profile` is 'default', 'short' or 'full', and the other arguments override it.

    >>> set_printoptions(precision=2, threshold=5)
    >>> flow.arange(8) / 4
    tensor([0.00, 0.25, 0.50,  ..., 1.25, 1.50, 1.75])
    >>> set_printoptions(profile="default")
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise error(ValueError, f"profile must be one of {list(_PROFILES)}, but got {profile!r}.")
    counts = {"precision": precision, "edgeitems": edgeitems, "linewidth": linewidth}
    changes: dict[str, Any] = {name: operator.index(count) for name, count in counts.items() if count is not None}
    if threshold is not None:
        changes["threshold"] = float(threshold)
    if min(changes.values(), default=0) < 0:
        raise error(ValueError, f"the options cannot be negative, but got {changes}.")
    _options = (_options if profile is None else _PROFILES[profile])._replace(sci_mode=sci_mode, **changes)


class _RealFormat:
    """One notation and width that suit all of `values`."""

    def __init__(self, values: np.ndarray, kind: Kind) -> None:
        self.pattern = "{}"
        if kind >= Kind.FLOAT:
            values = values[np.isfinite(values) & (values != 0)]
            self.pattern = self._float_pattern(np.abs(values))
        self.width = max((len(self.pattern.format(value)) for value in values.flatten().tolist()), default=1)

    @staticmethod
    def _float_pattern(magnitudes: np.ndarray) -> str:
        if magnitudes.size:
            low, high = float(magnitudes.min()), float(magnitudes.max())
            is_spread = high / low > 1000 or high > 1e8 or low < 1e-4
            if is_spread if _options.sci_mode is None else _options.sci_mode:
                return f"{{:.{_options.precision}e}}"
        return "{:#.0f}" if (magnitudes == np.ceil(magnitudes)).all() else f"{{:.{_options.precision}f}}"

    def __call__(self, value: Any) -> str:
        return self.pattern.format(value).rjust(self.width)


class _ComplexFormat:
    def __init__(self, values: np.ndarray, kind: Kind) -> None:
        self.real, self.imaginary = _RealFormat(values.real, kind), _RealFormat(values.imag, kind)
        self.width = self.real.width + self.imaginary.width + 1

    def __call__(self, value: complex) -> str:
        imaginary = self.imaginary(value.imag).lstrip()
        return f"{self.real(value.real)}{'' if imaginary.startswith('-') else '+'}{imaginary}j"


def _elements(array: np.ndarray, kind: Kind, margin: int) -> str:
    """The nested lists of an array that is not empty, to stand `margin` columns in."""
    edge = _options.edgeitems
    is_cut = [array.size > _options.threshold and size > 2 * edge for size in array.shape]
    for dim, size in enumerate(array.shape):
        if is_cut[dim]:
            array = array[(slice(None),) * dim + (np.r_[:edge, size - edge : size],)]
    if kind >= Kind.FLOAT:
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            array = array.astype(complex if kind is Kind.COMPLEX else float)
    show = (_ComplexFormat if kind is Kind.COMPLEX else _RealFormat)(array, kind)

    def nested(values: Any, dim: int) -> str:
        if dim == array.ndim:
            return show(values)
        parts = [nested(value, dim + 1) for value in values]
        indent, below = margin + dim, array.ndim - dim - 1
        if is_cut[dim]:
            parts.insert(edge, "..." if below or not edge else " ...")
        if not below:
            count = max(1, (_options.linewidth - indent) // (show.width + 2))
            parts = [", ".join(parts[start : start + count]) for start in range(0, len(parts), count)]
        separator = "," + "\n" * max(below, 1) + " " * (indent + 1)
        return f"[{separator.join(parts)}]"

    return nested(array.tolist(), 0)


def _is_readable(tensor: Tensor) -> bool:
    while refresh(tensor)._level is not None:
        if isinstance(tensor._level, Batching):
            return False
        tensor = tensor._inner
    if state.recorder is not None:
        return not state.recorder.is_static and not tensor.is_meta
    return tensor._storage.memory is not None


def _closed(text: str, suffixes: list[str], margin: int) -> str:
    """Append the suffixes, on new lines where they do not fit."""
    column = len(text) - text.rfind("\n") + 1
    for suffix in suffixes:
        column += len(suffix) + 2
        if column <= _options.linewidth:
            text += f", {suffix}"
        else:
            text += f",\n{' ' * margin}{suffix}"
            column = margin + len(suffix)
    return text + ")"


@method
def __repr__(tensor: Tensor) -> str:
    meta = refresh(tensor)._meta
    opening = "tensor(" if type(tensor).__module__.partition(".")[0] == "fluvial" else f"{type(tensor).__name__}("
    size, kind = f"size={meta.shape}", meta.dtype._kind
    suffixes = [] if tensor.is_cpu else [f"device='{meta.device}'"]
    if meta.layout is not None:
        suffixes = [f"{name}={getattr(tensor, name)}" for name in ("placement", "sbp")]
    # The dtype is left out where the text, typed back in, would give it.
    if not _is_readable(tensor):
        text, implied = "...", default_of(Kind.FLOAT) if tensor.is_meta else None
        suffixes.append(size)
    elif not meta.numel:
        text, implied = "[]", default_of(Kind.FLOAT)
        suffixes += [size] * (meta.ndim != 1)
    else:
        text, implied = _elements(read(tensor), kind, len(opening)), default_of(kind)
    if meta.dtype is not implied:
        suffixes.append(f"dtype={meta.dtype}")
    if tensor._node is not None:
        suffixes.append("requires_grad=True" if tensor._node.is_leaf else f"grad_fn={tensor._node}")
    return _closed(opening + text, suffixes, len(opening))


@method
def __format__(tensor: Tensor, format_spec: str) -> str:
    """A 0-d tensor formats as its number."""
    if tensor.ndim:
        return object.__format__(tensor, format_spec)
    return format(read(tensor).item(), format_spec) if _is_readable(tensor) else repr(tensor)
