"""OneFlow's collectives: on local tensors, over all ranks, and with sums only. `fluvial.distributed` has the rest."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.device import device as Device
from fluvial.core.errors import error
from fluvial.core.meta import checked_sizes
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.distributed import env
from fluvial.distributed.explicit import groups, mailbox, messages
from fluvial.distributed.explicit.effects import run_pending
from fluvial.distributed.explicit.tensors import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    barrier,
    broadcast,
    reduce,
    reduce_scatter,
)
from fluvial.distributed.explicit.tensors import gather as _gather
from fluvial.distributed.explicit.tensors import reduce_scatter_tensor as _reduce_scatter_tensor
from fluvial.distributed.explicit.tensors import scatter as _scatter
from fluvial.ir.dtypes import dtype as DType
from fluvial.ops import empty, tensor

__all__ = [
    "all_gather", "all_gather_into_tensor", "all_reduce", "all_to_all", "barrier", "broadcast", "gather", "recv",
    "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter", "send",
]  # fmt: skip


def gather(tensor: Tensor, gather_list: list[Tensor] | None = None, dst: int = 0) -> None:
    """Copy each rank's `tensor` into its place in the `gather_list` of rank `dst`. The others' lists stay as they are.

    >>> gather(flow.ones(2), gathered := [flow.zeros(2)])
    >>> gathered
    [tensor([1., 1.])]
    """
    _gather(tensor, gather_list if dst == env.get_rank() else None, dst)


def scatter(tensor: Tensor, scatter_list: list[Tensor] | None = None, src: int = 0) -> None:
    """Copy each item of the `scatter_list` of rank `src` into the `tensor` of its rank.

    >>> scatter(x := flow.zeros(2), [flow.ones(2)])
    >>> x
    tensor([1., 1.])
    """
    _scatter(tensor, scatter_list if src == env.get_rank() else None, src)


def reduce_scatter_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    """Sum the ranks' inputs, and give each rank its part of the first dimension.

    >>> reduce_scatter_tensor(x := flow.zeros(2), flow.ones(1, 2))
    >>> x
    tensor([1., 1.])
    """
    _reduce_scatter_tensor(output_tensor, input_tensor)


def send(input: Tensor, dst: int, send_meta: bool = True) -> None:
    """Send a copy of `input` to rank `dst`, without waiting. Its shape and dtype go along even without `send_meta`.

    >>> send(flow.ones(2), 0)
    >>> recv(0)
    tensor([1., 1.])
    """
    messages.send(input, dst)


def recv(
    src: int,
    shape: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: str | Device | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The next tensor from rank `src`. A static plan replays this only if it is told `shape` and `dtype`, or `out`.

    >>> send(flow.ones(2), 0)
    >>> recv(0, (2,), flow.float32)
    tensor([1., 1.])
    """
    groups._check_options(None, device)
    src, shape = groups._member(groups.WORLD, "src", src), None if shape is None else checked_sizes([shape])

    def checked(result: Tensor, what: str) -> Tensor:
        if shape not in (None, tensor_argument(result).shape) or dtype not in (None, result.dtype):
            raise error(RuntimeError, f"expected the shape {shape} and dtype {dtype}, but {what} {result._meta}.")
        return result

    if out is None and (shape is None or dtype is None):
        run_pending()
        message = mailbox.collect(mailbox.post((src,), messages._topic(groups.WORLD, 0)))
        return checked(tensor(message.array, device="cpu"), f"rank {src} sent")
    out = empty(shape, dtype=dtype, device="cpu") if out is None else checked(out, "`out` is")
    messages.recv(out, src)
    return out


publish(globals())
