"""Help for tests of code that uses tensors."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import fluvial as flow
from fluvial import Tensor
from fluvial.core.namespaces import publish

__all__ = ["assert_close", "make_tensor"]

_RELATIVE = {flow.float16: 1e-3, flow.bfloat16: 1.6e-2, flow.float32: 1.3e-6, flow.complex64: 1.3e-6}
_RELATIVE |= {flow.float64: 1e-7, flow.complex128: 1e-7}
_ABSOLUTE = {dtype: 1e-7 if relative == 1e-7 else 1e-5 for dtype, relative in _RELATIVE.items()}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,  # every tensor is strided
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise `AssertionError` unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    It takes tensors, arrays and numbers, nested in sequences and mappings. The tolerances default by dtype.

    >>> assert_close({"x": flow.ones(2)}, {"x": flow.tensor([1.0, 1.5])})  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: Tensor-likes are not close!
    <BLANKLINE>
    Mismatched elements: 1 / 2 (50.0%)
    Greatest absolute difference: 0.5 at index (1,) (up to 1e-05 allowed)
    ...
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both `rtol` and `atol`, or neither.")
    checked = {"shape": True, "device": check_device, "dtype": check_dtype, "stride": check_stride}
    for mine, theirs, path in _pairs(actual, expected, ""):
        complaint = mine if theirs is _MISMATCH else None
        if complaint is None and (mine is not None or theirs is not None):
            a, b = _as_tensors(mine, theirs, allow_subclasses)
            complaint = _attribute_mismatch(a, b, checked) or _value_mismatch(a, b, rtol, atol, equal_nan)
        if complaint:
            complaint += f"\n\nThe failure occurred for item {path}" if path else ""
            raise AssertionError(msg(complaint) if callable(msg) else msg or complaint)


_MISMATCH = object()


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    """The leaves of both, side by side. Where their structures differ, a complaint and `_MISMATCH`."""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            yield f"The keys of the mappings do not match: {list(actual)} != {list(expected)}", _MISMATCH, path
        for key in actual:
            yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")
    elif all(isinstance(value, Sequence) and not isinstance(value, str) for value in (actual, expected)):
        if len(actual) != len(expected):
            yield f"The length of the sequences mismatch: {len(actual)} != {len(expected)}", _MISMATCH, path
        for index, pair in enumerate(zip(actual, expected)):
            yield from _pairs(*pair, f"{path}[{index}]")
    else:
        yield actual, expected, path


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    pair = actual, expected
    if all(isinstance(value, numbers.Number | np.bool_) for value in pair):
        dtype = np.result_type(*(np.asarray(value).item() for value in pair))
        return flow.as_tensor(np.array(actual, dtype)), flow.as_tensor(np.array(expected, dtype))
    are_related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if are_related if allow_subclasses else type(actual) is type(expected):
        if isinstance(actual, Tensor):
            return actual.as_subclass(Tensor).detach(), expected.as_subclass(Tensor).detach()
        if isinstance(actual, np.ndarray):
            return flow.tensor(actual), flow.tensor(expected)
    raise TypeError(f"assert_close: cannot compare a {type(actual).__name__} with a {type(expected).__name__}.")


def _attribute_mismatch(a: Tensor, b: Tensor, checked: dict[str, bool]) -> str | None:
    for name in filter(checked.get, checked):
        mine, theirs = (x.stride() if name == "stride" else getattr(x, name) for x in (a, b))
        if mine != theirs:
            return f"The values for attribute '{name}' do not match: {mine} != {theirs}."
    return None


def _value_mismatch(a: Tensor, b: Tensor, rtol: float | None, atol: float | None, equal_nan: bool) -> str | None:
    if a.is_meta or b.is_meta:
        return None
    if rtol is None or atol is None:
        rtol, atol = (max(table.get(a.dtype, 0), table.get(b.dtype, 0)) for table in (_RELATIVE, _ABSOLUTE))
    mine, theirs = (
        x.float().numpy(force=True) if x.dtype in (flow.float16, flow.bfloat16) else x.numpy(force=True) for x in (a, b)
    )
    wide = np.result_type(mine, theirs, np.float64)
    with np.errstate(all="ignore"):
        difference, magnitude = np.abs(mine.astype(wide) - theirs), np.abs(theirs.astype(wide))
        is_near = np.isfinite(difference) & (difference <= atol + rtol * magnitude) & bool(rtol or atol)
        is_wrong = ~(is_near | (mine == theirs) | (equal_nan & np.isnan(mine) & np.isnan(theirs)))
        relative = difference / magnitude
    if not is_wrong.any():
        return None
    count = int(is_wrong.sum())
    lines = [f"{'Tensor-likes' if a.ndim else 'Scalars'} are not {'close' if rtol or atol else 'equal'}!", ""]
    share = f"Mismatched elements: {count} / {a.numel()} ({count / a.numel():.1%})"
    lines.append(share if a.ndim else f"Expected {theirs} but got {mine}.")
    for kind, errors, allowed in ("absolute", difference, atol), ("relative", relative, rtol):
        worst = np.unravel_index(np.where(is_wrong, errors, -1).argmax(), a.shape)
        where = f" at index {tuple(map(int, worst))}" if a.ndim else ""
        lines.append(f"Greatest {kind} difference: {errors[worst]}{where} (up to {allowed} allowed)")
    return "\n".join(lines)


def make_tensor(
    *shape: Any,
    dtype: flow.dtype,
    device: str | flow.device,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: flow.memory_format | None = None,
) -> Tensor:
    """Random numbers in [low, high), by default in about [-9, 9].

    >>> make_tensor(2, dtype=flow.int64, device="cpu", low=3, high=4)
    tensor([3, 3])
    """
    is_inexact = dtype.is_floating_point or dtype.is_complex
    low = (-9 if dtype.is_signed else 0) if low is None else low
    high = (2 if dtype is flow.bool else 9 if is_inexact else 10) if high is None else high
    if not low < high or (requires_grad and not is_inexact) or (noncontiguous and memory_format is not None):
        raise ValueError(
            f"make_tensor: expected low < high, but got {low} and {high}; or else `requires_grad` does not suit"
            f" {dtype}, or `noncontiguous` came with a `memory_format`."
        )
    result = flow.empty(*shape, dtype=dtype, device=device)
    if noncontiguous and result.numel() > 1:
        result = result.new_empty((*result.shape, 2))[..., 0].detach()
    if is_inexact:
        (flow.view_as_real(result) if dtype.is_complex else result).uniform_(low, high)
    else:
        result.copy_(flow.randint(int(np.ceil(low)), int(np.ceil(high)), result.shape, device=device))
    if exclude_zero:
        result.masked_fill_(result == 0, flow.finfo(dtype).tiny if is_inexact else 1)
    return result.to(memory_format=memory_format).requires_grad_(requires_grad)


publish(globals())
