"""Convolution and attention by cuDNN's Python front end. Each planner gives None where that is missing, or declines.

Operands pass through dense temporaries, which have the alignment and the layout that its fastest kernels need.
"""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.backends.cuda import runtime, switches
from fluvial.ir import dtypes, grid
from fluvial.ir.steps import LibraryCall, Operand, Step, contiguous_strides
from fluvial.ir.window import Window

_DATA_TYPES = {dtypes.float16: "HALF", dtypes.bfloat16: "BFLOAT16", dtypes.float32: "FLOAT"}
_WIDEST_HEAD = 128
_thread = threading.local()


@functools.cache
def front_end() -> Any:
    try:
        return importlib.import_module("cudnn")
    except (ImportError, OSError, RuntimeError):  # it loads the library when it is imported
        return None


def _handle() -> Any:
    if not hasattr(_thread, "handle"):
        runtime.current_stream()
        _thread.handle = front_end().create_handle()
    return _thread.handle


def _applies(*operands: Operand) -> bool:
    fits = all(0 < x.numel < 2**31 and x.dtype in _DATA_TYPES for x in operands)
    return fits and switches.cudnn.enabled and front_end() is not None


def _planned(
    backend: Any,
    outputs: Sequence[Operand],
    inputs: Sequence[Operand],
    staged: Callable[[Operand], Operand],
    describe: Callable[..., Sequence[Any]],
) -> list[Step] | None:
    """`describe(graph, *inputs)` adds the op to the graph, and returns its outputs."""
    cudnn, written, read = front_end(), list(map(staged, outputs)), list(map(staged, inputs))
    wide, notes = cudnn.data_type.FLOAT, cudnn.numerical_note

    def data_type(x: Operand) -> Any:
        return getattr(cudnn.data_type, _DATA_TYPES[x.dtype])

    graph = cudnn.pygraph(
        io_data_type=data_type(inputs[0]), intermediate_data_type=wide, compute_data_type=wide, handle=_handle()
    )
    given = [graph.tensor(dim=list(x.shape), stride=list(x.strides), data_type=data_type(x)) for x in read]
    unwanted = [notes.NONDETERMINISTIC] * (switches.cudnn.deterministic or switches.algorithms.are_deterministic)
    if inputs[0].dtype is dtypes.float32:
        unwanted += [notes.DOWN_CONVERT_INPUTS] + [notes.TENSOR_CORE] * (not switches.cudnn.allow_tf32)
    try:
        made = describe(graph, *given)
        for tensor, x in zip(made, written, strict=True):
            tensor.set_output(True).set_dim(list(x.shape)).set_stride(list(x.strides)).set_data_type(data_type(x))
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.deselect_numeric_notes(unwanted)
        graph.check_support()
        graph.build_plans()
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError):
        return None

    def execute(stream: int, workspace: int, *addresses: int) -> None:
        cudnn.set_stream(_handle(), stream)
        graph.execute(dict(zip([*made, *given], addresses)), workspace, _handle())

    call = LibraryCall(execute, (grid.temporary(dtypes.uint8, [graph.get_workspace_size()]), *written, *read))
    before, after = map(backend.copy, read, inputs), map(backend.copy, outputs, written)
    return [step for steps in (*before, [call], *after) for step in steps]


def _channels_last(x: Operand) -> Operand:
    *outer, inner = contiguous_strides((x.shape[0], *x.shape[2:], x.shape[1]))
    return grid.temporary(x.dtype, x.shape, (outer[0], inner, *outer[1:]))


def _dense(x: Operand) -> Operand:
    return grid.temporary(x.dtype, x.shape)


def convolution(backend: Any, kind: str, out: Operand, window: Window, **inputs: Operand) -> list[Step] | None:
    """`kind` names the front end's method, and `inputs` are its arguments. Groups follow from the channels."""
    if not _applies(out, *inputs.values()):
        return None
    extra = int(len(window.size) == 1)  # it takes two or three spatial dimensions
    out, *arrays = (x.view((*x.shape, *[1] * extra), (*x.strides, *[1] * extra)) for x in (out, *inputs.values()))
    settings = {
        "padding": [*window.padding, *[0] * extra],
        "stride": [*window.stride, *[1] * extra],
        "dilation": [*window.dilation, *[1] * extra],
    }

    def describe(graph: Any, *tensors: Any) -> list[Any]:
        return [getattr(graph, kind)(**dict(zip(inputs, tensors)), **settings)]

    return _planned(backend, [out], arrays, _channels_last, describe)


def _suits_attention(q: Operand, k: Operand, v: Operand) -> bool:
    has_heads = len(q.shape) == 4 and all(x.shape[-1] % 8 == 0 and x.shape[-1] <= _WIDEST_HEAD for x in (q, v))
    return has_heads and q.dtype.itemsize == 2 and _applies(q, k, v)


def _as_column(totals: Operand) -> Operand:
    return totals.view((*totals.shape, 1), (*totals.strides, 1))


def attention(
    backend: Any, out: Operand, logsumexp: Operand, q: Operand, k: Operand, v: Operand, causal: bool, scale: float
) -> list[Step] | None:
    def describe(graph: Any, q: Any, k: Any, v: Any) -> Any:
        return graph.sdpa(q=q, k=k, v=v, attn_scale=float(scale), use_causal_mask=causal, generate_stats=True)

    return (
        _planned(backend, [out, _as_column(logsumexp)], [q, k, v], _dense, describe)
        if _suits_attention(q, k, v)
        else None
    )


def attention_grad(
    backend: Any, gradients: Sequence[Operand], saved: Sequence[Operand], causal: bool, scale: float
) -> list[Step] | None:
    """`saved` is q, k, v, the result, its gradient and the log-sum-exp."""

    def describe(graph: Any, *tensors: Any) -> Any:
        is_exact = switches.algorithms.are_deterministic
        return graph.sdpa_backward(
            *tensors, attn_scale=float(scale), use_causal_mask=causal, use_deterministic_algorithm=is_exact
        )

    return (
        _planned(backend, gradients, [*saved[:5], _as_column(saved[5])], _dense, describe)
        if _suits_attention(*saved[:3])
        else None
    )
