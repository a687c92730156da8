"""Collectives on local tensors. They write into their arguments, and the tape does not follow them."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor
from fluvial.distributed import env
from fluvial.distributed.explicit import arrays, gpu_arrays
from fluvial.distributed.explicit.arrays import Sizes
from fluvial.distributed.explicit.effects import _check_tensor, _effect, _failing_together
from fluvial.distributed.explicit.groups import ProcessGroup, _index, _joined, _member, _seconds
from fluvial.distributed.transport import agree
from fluvial.ir import dtypes
from fluvial.primitives.mutation import write

__all__ = [
    "ReduceOp", "Work", "all_gather", "all_gather_into_tensor", "all_gather_single", "all_reduce", "all_to_all",
    "all_to_all_single", "barrier", "broadcast", "gather", "reduce", "reduce_scatter", "reduce_scatter_single",
    "reduce_scatter_tensor", "scatter",
]  # fmt: skip


class ReduceOp(enum.Enum):
    """How the ranks' elements combine. `MIN` and `MAX` keep a NaN.

    >>> all_reduce(flow.ones(2), ReduceOp.MAX)
    """

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


class Work:
    """A handle on communication. That of a collective or a send has finished by the time that it is returned.

    >>> all_reduce(flow.ones(2), async_op=True).wait()
    True
    """

    def __init__(self, written: Sequence[Tensor] = ()) -> None:
        self._written = list(written)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Return once the tensors hold their results."""
        return True

    def is_completed(self) -> bool:
        """Whether `wait` would return at once."""
        return True

    def result(self) -> list[Tensor]:
        """The tensors that were written."""
        self.wait()
        return self._written


def _on_arrays(
    name: str, group: ProcessGroup, shared: Sizes, run: Callable[..., None], options: Any, *buffers: np.ndarray
) -> None:
    out, *parts = buffers
    x = parts[0].reshape(-1) if len(parts) == 1 else np.concatenate([out[:0], *(part.reshape(-1) for part in parts)])
    if group.size() == 1:
        out[...] = x[: out.size]
    else:
        run(agree(name, group._ranks, out, *shared or (1,)), group._ranks, out, x, *options)


def _collective(
    name: str,
    group: ProcessGroup,
    shared: Sizes,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    run: Callable[..., None],
    *options: Any,
    async_op: bool,
) -> Work | None:
    """`run` fills the `outputs`, laid end to end, from the `inputs`. The ranks must agree on `name` and `shared`."""
    sizes, first = _sizes(outputs), (*outputs, *inputs)[0]
    arguments, inputs = (name, group, shared, run, options), [x.to(first.device) for x in inputs]
    result = _effect(
        _on_arrays,
        arguments,
        *inputs,
        size=sum(sizes),
        timeout=group._timeout,
        on_gpu=gpu_arrays.run_by_nccl,
        dtype=first.dtype,
        device=first.device,
    )
    for output, part in zip(outputs, result.split(sizes) if len(sizes) > 1 else [result]):
        write(output.detach(), part.view(output.shape))
    return Work(outputs) if async_op else None


def _sizes(tensors: Sequence[Tensor]) -> Sizes:
    return tuple([x._meta.numel for x in tensors])


def _extents(tensor: Tensor) -> Sizes:
    return tuple([size for size in tensor._meta.shape if size != 1])


def _check(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    for number, tensor in enumerate((*outputs, *inputs)):
        _check_tensor(tensor, is_written=number < len(outputs))
    if len(found := {x.dtype for x in (*outputs, *inputs)}) > 1:
        raise error(ValueError, f"expected tensors of one dtype, but got {sorted(map(str, found))}. Convert with `to`.")


def _one_each(items: Any, name: str, group: ProcessGroup, root: int | None = None) -> list[Any]:
    """A list with an item for each rank. If there is a `root`, only that has one."""
    if root is not None and root != env.get_rank():
        if not isinstance(items, list | tuple | None) or items:
            raise error(ValueError, f"only rank {root} passes `{name}`. Pass None on rank {env.get_rank()}.")
        return []
    if not isinstance(items, list | tuple):
        kind = ValueError if items is None else TypeError
        raise error(kind, f"`{name}` must be a list, with an item for each rank, but got {type(items).__name__}.")
    if len(items) != group.size():
        raise error(ValueError, f"`{name}` needs an item for each of {group.size()} ranks, but has {len(items)}.")
    return list(items)


def _check_alike(tensors: Sequence[Tensor], name: str, like: Tensor) -> None:
    for tensor in tensors:
        if _extents(tensor) != _extents(like):
            raise error(ValueError, f"`{name}` has the shape {list(tensor.shape)}, but needs {list(like.shape)}.")


def _check_whole(whole: Tensor, part: Tensor, group: ProcessGroup) -> None:
    if whole.numel() != part.numel() * group.size():
        raise error(
            RuntimeError,
            f"a tensor of shape {list(whole.shape)} is not {group.size()} of shape {list(part.shape)}, one for each"
            " rank. Join or stack them along the first dimension.",
        )


def _operator(op: Any, tensor: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise error(TypeError, f"`op` must be a ReduceOp, such as ReduceOp.SUM, but got {op!r}.")
    unfit = ["BAND", "BOR", "BXOR"] if dtypes.is_inexact(tensor.dtype) else ["AVG"]
    if op.name in unfit + ["MIN", "MAX"] * tensor.dtype.is_complex:
        kind = ValueError if tensor.dtype.is_complex else RuntimeError
        raise error(kind, f"{op} cannot combine tensors of {tensor.dtype}. Convert them with `to`.")
    return op.name


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' tensors, into each of them.

    >>> all_reduce(x := flow.ones(2))
    >>> x
    tensor([1., 1.])
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        _check([tensor], [])
        how = _operator(op, tensor)
    call = arrays.reduce, how, None, ()
    return _collective(f"all_reduce ({how})", group, _extents(tensor), [tensor], [tensor], *call, async_op=async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Combine the ranks' tensors, into that of rank `dst`. The others' stay as they are.

    >>> reduce(flow.ones(2), dst=0)
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        dst = _member(group, "dst", dst, group_dst)
        _check(outputs := [tensor] * (dst == env.get_rank()), [tensor])
        how = _operator(op, tensor)
    name, call = f"reduce ({how}) to rank {dst}", (arrays.reduce, how, group._ranks.index(dst), ())
    return _collective(name, group, _extents(tensor), outputs, [tensor], *call, async_op=async_op)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copy the tensor of rank `src` into the others'.

    >>> broadcast(flow.ones(2), src=0)
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        src = _member(group, "src", src, group_src)
        outputs, inputs = ([], [tensor]) if src == env.get_rank() else ([tensor], [])
        _check(outputs, inputs)
    name, call = f"broadcast from rank {src}", (arrays.broadcast, group._ranks.index(src))
    _collective(name, group, _extents(tensor), outputs, inputs, *call, async_op=False)
    return Work([tensor]) if async_op else None


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """Copy each rank's `tensor` into its place in every rank's `tensor_list`. Their sizes may differ.

    >>> all_gather(gathered := [flow.zeros(2)], flow.ones(2))
    >>> gathered
    [tensor([1., 1.])]
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        _check(outputs := _one_each(tensor_list, "tensor_list", group), [tensor])
        _check_alike([outputs[group.rank()]], f"tensor_list[{group.rank()}]", tensor)
    sizes = _sizes(outputs)
    return _collective("all_gather", group, sizes, outputs, [tensor], arrays.all_gather, sizes, async_op=async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """`all_gather`, into one tensor that joins or stacks the ranks' along its first dimension.

    >>> all_gather_into_tensor(gathered := flow.zeros(1, 2), flow.ones(2))
    >>> gathered
    tensor([[1., 1.]])
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        _check(outputs := [output_tensor], inputs := [input_tensor])
        _check_whole(output_tensor, input_tensor, group)
    sizes = _sizes(inputs) * group.size()
    return _collective("all_gather", group, sizes, outputs, inputs, arrays.all_gather, sizes, async_op=async_op)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Copy each rank's `tensor` into its place in the `gather_list` of rank `dst`, by default 0.

    >>> gather(flow.ones(2), gathered := [flow.zeros(2)])
    >>> gathered
    [tensor([1., 1.])]
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        dst = _member(group, "dst", dst, group_dst, default=0)
        _check(outputs := _one_each(gather_list, "gather_list", group, dst), [tensor])
        _check_alike(outputs, "gather_list", tensor)
    call = arrays.gather, group._ranks.index(dst)
    return _collective(f"gather to rank {dst}", group, _extents(tensor), outputs, [tensor], *call, async_op=async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copy each item of the `scatter_list` of rank `src`, by default 0, into the `tensor` of its rank.

    >>> scatter(x := flow.zeros(2), [flow.ones(2)])
    >>> x
    tensor([1., 1.])
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        src = _member(group, "src", src, group_src, default=0)
        _check([tensor], inputs := _one_each(scatter_list, "scatter_list", group, src))
        _check_alike(inputs, "scatter_list", tensor)
    call = arrays.scatter, group._ranks.index(src)
    return _collective(f"scatter from rank {src}", group, _extents(tensor), [tensor], inputs, *call, async_op=async_op)


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Combine the ranks' items number `i` into the `output` of rank `i`. Sizes may differ from item to item.

    >>> reduce_scatter(x := flow.zeros(2), [flow.ones(2)])
    >>> x
    tensor([1., 1.])
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        _check([output], inputs := _one_each(input_list, "input_list", group))
        _check_alike([output], "output", inputs[group.rank()])
        how = _operator(op, output)
    call = arrays.reduce, how, None, _sizes(inputs)
    return _collective(f"reduce_scatter ({how})", group, _sizes(inputs), [output], inputs, *call, async_op=async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """`reduce_scatter`, from one tensor that joins or stacks the items along its first dimension.

    >>> reduce_scatter_tensor(x := flow.zeros(2), flow.ones(1, 2))
    >>> x
    tensor([1., 1.])
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        _check([output], [input])
        _check_whole(input, output, group)
        how = _operator(op, output)
    sizes = _sizes([output]) * group.size()
    call = arrays.reduce, how, None, sizes
    return _collective(f"reduce_scatter ({how})", group, sizes, [output], [input], *call, async_op=async_op)


all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor


def _check_own_part(sent: Sizes, wanted: Sizes, group: ProcessGroup) -> None:
    if sent[own := group.rank()] != wanted[own]:
        raise error(
            RuntimeError, f"rank {env.get_rank()} sends itself {sent[own]} elements, but expects {wanted[own]}."
        )


def all_to_all(
    output_tensor_list: list[Tensor],
    input_tensor_list: list[Tensor],
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Copy input `j` of rank `i` into output `i` of rank `j`. Sizes may differ from pair to pair.

    >>> all_to_all(received := [flow.zeros(2)], [flow.ones(2)])
    >>> received
    [tensor([1., 1.])]
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        outputs = _one_each(output_tensor_list, "output_tensor_list", group)
        _check(outputs, inputs := _one_each(input_tensor_list, "input_tensor_list", group))
        _check_own_part(sent := _sizes(inputs), wanted := _sizes(outputs), group)
    return _collective("all_to_all", group, (), outputs, inputs, arrays.all_to_all, sent, wanted, async_op=async_op)


def _shares(tensor: Tensor, rows: Sequence[int] | None, name: str, group: ProcessGroup) -> Sizes:
    """The number of elements for each rank."""
    if not tensor.ndim:
        raise error(RuntimeError, "a 0-d tensor has no rows to share out. Give it a dimension.")
    is_even = rows is None or not len(rows)
    counts = [len(tensor) // group.size()] * group.size() if is_even else [_index(n, name) for n in rows]  # type: ignore[union-attr]
    if len(counts) != group.size() or min(counts) < 0 or sum(counts) != len(tensor):
        raise error(
            RuntimeError, f"{len(tensor)} rows cannot go to {group.size()} ranks as {counts}. Pass fitting `{name}`."
        )
    return tuple([count * math.prod(tensor.shape[1:]) for count in counts])


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all`, on the parts of two tensors' first dimensions: equal ones, or those of the split sizes.

    >>> all_to_all_single(x := flow.zeros(2), flow.ones(2))
    >>> x
    tensor([1., 1.])
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        _check([output], [input])
        sent = _shares(input, input_split_sizes, "input_split_sizes", group)
        _check_own_part(sent, wanted := _shares(output, output_split_sizes, "output_split_sizes", group), group)
    return _collective("all_to_all", group, (), [output], [input], arrays.all_to_all, sent, wanted, async_op=async_op)


def barrier(
    group: ProcessGroup | None = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
    timeout: timedelta | None = None,
) -> Work | None:
    """Wait until every rank has come here.

    >>> barrier()
    """
    if (group := _joined(group)) is None:
        return None
    with _failing_together(group):
        if device_ids:
            raise error(ValueError, f"the ranks have no accelerators, but got {device_ids}. Leave `device_ids` out.")
        seconds = _seconds(timeout) or group._timeout
    _effect(_on_arrays, ("barrier", group, (), arrays.barrier, ()), timeout=seconds)
    return Work() if async_op else None
