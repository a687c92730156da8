"""Indexing with `[]`. Integers, slices, None and `...` give views; tensors and lists gather."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fluvial.core.dispatch import ViewStep, apply_moved_views, apply_view
from fluvial.core.errors import error
from fluvial.core.host import share_array
from fluvial.core.level import constant_beside
from fluvial.core.meta import broadcast_shapes
from fluvial.core.shortcuts import shortcut
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, as_operand, method
from fluvial.ir import dtypes
from fluvial.primitives import views
from fluvial.primitives.indexing import nonzero_places, picked, scatter, scatter_add, scatter_into, wrapped
from fluvial.primitives.logic import choose
from fluvial.primitives.methods.conversion import checked_fill
from fluvial.primitives.methods.views import selecting
from fluvial.primitives.mutation import can_write_directly, write

_MASKS = dtypes.bool, dtypes.uint8
_PARTS = Tensor, np.ndarray, list, tuple, range, slice, type(None), type(...)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index._meta.dtype in _MASKS


def _as_array(index: Any) -> np.ndarray:
    try:
        array = np.array(index)
    except ValueError:
        raise error(ValueError, f"the lists in the index {index!r} differ in length.") from None
    if not array.size and array.dtype != bool:
        return array.astype(np.int64)
    if array.dtype.kind not in "biuf":
        raise error(TypeError, f"a list in an index must hold integers or booleans, but got {index!r}.")
    return array


def _as_tuple(subscript: Any) -> tuple[Any, ...]:
    """As in PyTorch, a short list of more than numbers stands for a tuple."""
    if isinstance(subscript, tuple):
        return subscript
    if isinstance(subscript, list) and len(subscript) < 32 and any(isinstance(item, _PARTS) for item in subscript):
        return tuple(subscript)
    return (subscript,)


def _normalized(input: Tensor, index: Any) -> Any:
    """An index that is not None, `...` or a slice, as an int or a tensor."""
    if isinstance(index, list | tuple | range | np.ndarray | bool | np.bool_):
        index = share_array(_as_array(index))
        index = constant_beside(index, input) if index.ndim or _is_mask(index) else index
    if isinstance(index, Tensor):
        if dtypes.is_inexact(index.dtype):
            raise error(IndexError, f"indices must be integers or booleans, but got {index.dtype}. Use `long()`.")
        # As in PyTorch, a single integer gives a view. Where its value cannot be read, it gathers instead.
        if index.ndim or _is_mask(index) or index._level is not None or index.is_meta:
            return index.to(input.device) if input.is_cuda and index.is_cpu else index
        return index if state.recorder and state.recorder.is_static else int(index)
    if not hasattr(index, "__index__"):
        raise error(IndexError, f"{index!r} is not an index. Use integers, slices, `...`, None or tensors.")
    return operator.index(index)


def _consumed(index: Any) -> int:
    return index.ndim if _is_mask(index) else 1


def _viewed(input: Tensor, subscript: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """Apply the indices that give views. The tensors that remain are keyed by the first dimension that each indexes."""
    meta, indices = input._meta, []
    spare = meta.ndim
    for index in subscript if type(subscript) is tuple else _as_tuple(subscript):
        if type(index) is slice or type(index) is int:
            spare -= 1
        elif index is not None and index is not ...:
            index = _normalized(input, index)
            spare -= _consumed(index)
        indices.append(index)
    if spare < 0:
        raise error(IndexError, f"too many indices for a tensor of {meta.ndim} dimensions.")
    steps: list[ViewStep] = []
    new_dims, remaining = [], {}
    own, dim = -meta.ndim, 0  # the next dimension: of `input`, from the back, and of the result
    for index in indices:
        if type(index) is slice:
            steps += _slicing(meta.shape[own], own, index)
            own, dim = own + 1, dim + 1
        elif type(index) is int:
            steps.append(selecting(meta, own, index))
            own += 1
        elif index is ...:
            own, dim, spare = own + spare, dim + spare, 0
        elif index is None or (not index.ndim and _is_mask(index)):
            if index is not None:
                remaining[dim] = index.unsqueeze(0)
            new_dims.append(dim)
            dim += 1
        else:
            if _is_mask(index) and index.shape != meta.shape[own:][: index.ndim]:
                raise error(IndexError, f"a mask of shape {list(index.shape)} does not match {list(meta.shape[own:])}.")
            remaining[dim] = index
            own, dim = own + _consumed(index), dim + _consumed(index)
    result = apply_moved_views(input, steps) if steps else input
    for dim in new_dims:
        result = result.unsqueeze(dim)
    return result, remaining


def _slicing(size: int, dim: int, index: slice) -> tuple[ViewStep, ...]:
    """No step if the slice takes all of the dimension, or else one."""
    try:
        start, stop, step = index.indices(size)
    except (TypeError, ValueError) as fault:
        raise error(type(fault), f"a slice takes integers or None, and a positive step, but got {index}.") from None
    if step < 0:
        raise error(ValueError, f"the step of a slice must be positive, but got {step}.")
    length = (stop - start - 1) // step + 1 if start < stop else 0
    if length == size and step == 1:
        return ()
    return ((views.slice_, (dim, start, length, step if step <= size else size or 1), 0),)


class _Lookup(NamedTuple):
    """Indexing by tensors, as a gather along one dimension."""

    permuted: Tensor  # a view of the indexed tensor, with the indexed dimensions together
    table: Tensor  # that, with those dimensions merged
    dim: int
    picks: Tensor
    shape: tuple[int, ...]  # of the result


def _flat_index(shape: tuple[int, ...], indices: dict[int, Tensor]) -> Tensor:
    """One index into all the dimensions that `indices` cover, as if those were flattened."""
    parts = [
        (nonzero_places(index.reshape(-1))[0], index.numel())
        if _is_mask(index)
        else (wrapped(index, shape[dim]), shape[dim])
        for dim, index in indices.items()
    ]
    flat = parts[0][0]
    for index, size in parts[1:]:
        try:
            broadcast_shapes(flat.shape, index.shape)
        except RuntimeError:
            shapes = [list(part.shape) for part, _ in parts]
            raise error(IndexError, f"index tensors of shapes {shapes} do not broadcast together.") from None
        flat = flat * size + index
    return flat


def _lookup(input: Tensor, indices: dict[int, Tensor]) -> _Lookup:
    shape = input._meta.shape
    flat = _flat_index(shape, indices)
    dims = [dim for first, index in indices.items() for dim in range(first, first + _consumed(index))]
    if dims[-1] - dims[0] == len(dims) - 1:
        before, after = shape[: dims[0]], shape[dims[-1] + 1 :]
    else:  # as in NumPy, indexed dimensions that are not neighbours move to the front
        input = input.permute(*dims, *(dim for dim in range(len(shape)) if dim not in dims))
        before, after = (), input._meta.shape[len(dims) :]
    table = input if len(dims) == 1 else input.reshape(*before, math.prod([shape[dim] for dim in dims]), *after)
    picks, count = flat.to(input.device) if input.is_meta else flat, flat._meta.numel
    if after or flat._meta.ndim != 1:
        picks = picks.reshape(count, *[1] * len(after))
    if before or after:
        picks = apply_view(views.expand, picks, ((*before, count, *after),))
    return _Lookup(input, table, -1 - len(after), picks, (*before, *flat._meta.shape, *after))


def _indexed(input: Tensor, subscript: Any) -> Tensor:
    result, indices = _viewed(input, subscript)
    if not indices:
        return result.view(result.shape) if result is input else result
    return _gathered(result, tuple(indices), *indices.values())


_indexed_by_tensor = shortcut(_indexed)


@shortcut
def _gathered(input: Tensor, dims: tuple[int, ...], *indices: Tensor) -> Tensor:
    lookup = _lookup(input, dict(zip(dims, indices)))
    result = picked(lookup.table, lookup.picks, lookup.dim)
    return result if result._meta.shape == lookup.shape else result.view(lookup.shape)


@method
def __getitem__(input: Tensor, subscript: Any) -> Tensor:
    meta = input._meta
    if type(subscript) is int and meta.ndim:
        return apply_moved_views(input, (selecting(meta, -meta.ndim, subscript),))
    if type(subscript) is slice and meta.ndim and (steps := _slicing(meta.shape[0], -meta.ndim, subscript)):
        return apply_moved_views(input, steps)
    return (_indexed_by_tensor if type(subscript) is Tensor else _indexed)(input, subscript)


@method
def __setitem__(input: Tensor, subscript: Any, value: Any) -> None:
    source = as_operand(value)
    if source is None:
        raise error(TypeError, f"cannot assign a {type(value).__name__} to a tensor. Make it a tensor first.")
    if source is not value and not dtypes.is_inexact(input._meta.dtype):  # a float that overflows is infinity
        checked_fill(value, input.dtype)
    assign(input, subscript, source)


def assign(input: Tensor, subscript: Any, source: Tensor, accumulate: bool = False) -> None:
    """`input[subscript] = source`. With `accumulate` it adds, once for each time that an element is named."""
    target, indices = _viewed(input, subscript)
    if not indices:
        source = _fitted(source, target.shape)
        write(target, target + source if accumulate else source)
    elif len(indices) == 1 and _is_mask(mask := indices[min(indices)]) and source.numel() == 1:
        # This needs no count of the mask's elements, so it can be compiled and batched.
        mask = mask.view(*mask.shape, *[1] * (target.ndim - min(indices) - mask.ndim)) != 0
        new = source.reshape(()).to(target.dtype)
        write(target, choose(mask, target + new if accumulate else new, target), derived=True)
    else:
        lookup = _lookup(target, indices)
        primitive, table = scatter_add if accumulate else scatter, lookup.table
        if source.is_cpu and not (input.is_cpu or source.ndim):  # a kernel takes it without a wait, as `to` does not
            source = write(input.new_empty(()), source)
        if source.dtype is not input.dtype or not source.shape == lookup.shape == lookup.picks.shape:
            source = _fitted(source, lookup.shape).to(input.dtype).expand(lookup.shape).reshape(lookup.picks.shape)
        if table._storage is input._storage and can_write_directly(table, lookup.picks, source):
            scatter_into(primitive, table, lookup.picks, source, lookup.dim)
        else:
            table = primitive(table, lookup.picks, source, attributes=(lookup.dim, IndexError))
            write(lookup.permuted, table.view(lookup.permuted.shape))


def _fitted(source: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`source` without the leading dimensions of size 1 that `shape` has no room for."""
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source.squeeze(0)
    return source


@method
def __delitem__(input: Tensor, subscript: Any) -> None:
    raise error(TypeError, "a tensor's elements cannot be deleted. Index the ones to keep.")


@method
def __iter__(input: Tensor) -> Iterator[Tensor]:
    if not input.ndim:
        raise error(TypeError, "a 0-d tensor cannot be iterated over. Use `item()`.")
    return (input.select(0, index) for index in range(input.shape[0]))
