"""The primitives behind the user's collectives and messages, which makes them part of recordings and static plans."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fluvial.core.device import CPU, META, Backend
from fluvial.core.device import device as Device
from fluvial.core.dispatch import refresh
from fluvial.core.errors import error
from fluvial.core.meta import Meta, meta_of
from fluvial.core.primitive import Primitive
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.distributed.explicit import arrays
from fluvial.distributed.explicit.groups import ProcessGroup, _waiting_at_most
from fluvial.distributed.layout import global_meta
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.primitives.mutation import check_writable


class Communicate(Primitive):
    """Calls `run(*arguments, out, *operands)` on arrays, of which `out` is flat."""

    is_effect = True

    def infer(
        self,
        *operands: Meta,
        run: Callable[..., None],
        arguments: Any,
        result: Meta,
        timeout: float | None,
        on_gpu: Callable[..., bool] | None,
    ) -> Meta:
        return result

    def lower(
        self, backend: Backend, *buffers: Operand, run: Callable[..., None], arguments: Any, **others: Any
    ) -> list[Step]:
        def call(function: Callable[..., Any], *arrays: Any) -> Any:
            with _waiting_at_most(others["timeout"]) if others["timeout"] else contextlib.nullcontext():
                return function(*arguments, *arrays)

        return [HostCall(partial(call, run), buffers, others["on_gpu"] and partial(call, others["on_gpu"]))]


_communicate = Communicate()


def _effect(
    run: Callable[..., None],
    arguments: tuple[Any, ...],
    *operands: Tensor,
    size: int = 0,
    dtype: DType = dtypes.uint8,
    device: Device = CPU,
    timeout: float | None = None,
    on_gpu: Callable[..., bool] | None = None,
) -> Tensor:
    attributes = run, arguments, meta_of((size,), dtype, device), timeout, on_gpu
    return _communicate(*(x.detach() for x in operands), attributes=attributes)


def _check_tensor(tensor: Any, is_written: bool = False) -> None:
    if tensor_argument(tensor).device is META:
        raise error(RuntimeError, f"a tensor on the {tensor.device} device has no data. Pass one on the CPU.")
    if global_meta(tensor) is not None:
        raise error(RuntimeError, "expected a local tensor, but got a global one. Use `to_global` or `to_local` on it.")
    if refresh(tensor)._level is not None:
        raise error(NotImplementedError, "a transform's tensor cannot be communicated. Call this outside `func`.")
    if is_written:
        check_writable(tensor)


def _withdraw(group: ProcessGroup, out: np.ndarray) -> None:
    arrays.withdraw(group._ranks)


@contextlib.contextmanager
def _failing_together(group: ProcessGroup) -> Iterator[None]:
    """For the checks before a collective. If they fail on one rank, the collective raises on the others."""
    try:
        yield
    except Exception:
        if group.size() > 1:
            _effect(_withdraw, (group,), timeout=group._timeout)
        raise


def run_pending() -> None:
    """Python is about to communicate for itself. What has been recorded goes first, and no plan can replay it."""
    if state.recorder is not None:
        state.recorder.forbid_replay()
        state.recorder.flush()
