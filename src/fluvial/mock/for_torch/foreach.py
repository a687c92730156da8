"""The `_foreach_*` functions, with which libraries write their optimizers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import fluvial as flow
from fluvial import Tensor
from fluvial.mock.registry import add

_OPS = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf erfc exp expm1 floor
    frac lerp lgamma log log10 log1p log2 max maximum minimum mul neg norm pow reciprocal round rsqrt sigmoid sign sin
    sinh sqrt sub tan tanh trunc zero"""
_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max"}  # which take numbers too


def _for_each(name: str, suffix: str) -> Callable[..., Any]:
    method = _METHODS.get(name, name) + suffix

    def one(first: Any, *args: Any, **kwargs: Any) -> Tensor:
        if name in ("addcdiv", "addcmul") and len(args) == 3:
            return getattr(first, method)(*args[:2], value=args[2])
        if name == "norm":
            return flow.linalg.vector_norm(first, *args, **kwargs)
        return (
            getattr(first, method)(*args, **kwargs)
            if isinstance(first, Tensor)
            else getattr(flow, method)(first, *args)
        )

    def each(*args: Any, **kwargs: Any) -> Sequence[Tensor]:
        lengths = {len(arg) for arg in args if isinstance(arg, list | tuple)}
        if len(lengths) != 1 or 0 in lengths:
            raise RuntimeError(f"_foreach_{name}{suffix}: expected lists of one positive length, but got {lengths}.")
        if len(args) == 4 and isinstance(args[3], Tensor) and args[3].ndim:  # a scale for each
            args = *args[:3], args[3].tolist()
        columns = [arg if isinstance(arg, list | tuple) else [arg] * max(lengths) for arg in args]
        return tuple([one(*row, **kwargs) for row in zip(*columns, strict=True)])

    return each


for _name in _OPS.split():
    for _suffix in "", "_":
        if hasattr(Tensor, _METHODS.get(_name, _name) + _suffix):
            add("torch", **{f"_foreach_{_name}{_suffix}": _for_each(_name, _suffix)})
