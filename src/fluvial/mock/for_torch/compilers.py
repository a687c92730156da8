"""TorchScript, FX, Dynamo and export. They never trace anything, and what only speeds code up leaves it as it is."""

from __future__ import annotations

import contextlib
import enum
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import fluvial as flow
from fluvial.mock.registry import add, answer, refuse, unchanged

_NO_GRAPHS = "it captures no graphs of PyTorch's. Use `torch.compile` for speed, and save the `state_dict()`."
_NO_FLEX = "use `scaled_dot_product_attention` with a mask; in transformers, attn_implementation='sdpa'."
_BACKENDS = "inductor", "eager", "aot_eager", "cudagraphs"


def compile(
    model: Any = None, *, backend: Any = "inductor", options: Mapping[str, Any] | None = None, **settings: Any
) -> Any:
    """`fluvial.compile`. PyTorch's own backends and their tuning `options` all compute the same."""
    if backend not in _BACKENDS:
        raise NotImplementedError(f"compile: fluvial is its own backend, and cannot hand a graph to {backend!r}.")
    return flow.compile(model, **settings)


def trace(func: Callable[..., Any], example_inputs: Any = None, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    return func


def _isinstance(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType) or isinstance(kind, tuple):
        return any(_isinstance(value, part) for part in parts or kind)
    if origin is None or not isinstance(value, origin):
        return origin is None and isinstance(value, kind)
    if origin is dict:
        return all(_isinstance(key, parts[0]) and _isinstance(item, parts[1]) for key, item in value.items())
    kinds = parts if origin is tuple and ... not in parts else parts[:1] * len(value)
    return len(kinds) == len(value) and all(map(_isinstance, value, kinds))


class SDPBackend(enum.Enum):
    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION, OVERRIDEABLE = range(5)


@contextlib.contextmanager
def changing_no_result(*args: Any, **kwargs: Any) -> Iterator[None]:
    """For a context that only chooses among kernels, or among places to keep data."""
    yield


class TransformGetItemToIndex(contextlib.nullcontext[None]):
    """Indexing by a batched 0-d tensor needs no help here."""


def _decorators(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), unchanged)


add("torch", compile)
add("torch.jit", trace, Final=typing.Final, annotate=lambda the_type, the_value: the_value, isinstance=_isinstance)
add(
    "torch.jit", **_decorators("script script_if_tracing script_method export ignore interface unused _overload_method")
)
add("torch.jit", _script_if_tracing=unchanged, freeze=unchanged, optimize_for_inference=unchanged)
add("torch.jit.annotations", **{name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple")})
answer("torch.jit", is_scripting=False, is_tracing=False)
refuse("torch.jit", _NO_GRAPHS, "ScriptModule ScriptFunction RecursiveScriptModule save load")
add("torch.jit", TracerWarning=type("TracerWarning", (Warning,), {}))

add("torch.fx", wrap=lambda fn_or_name: fn_or_name)
refuse("torch.fx", _NO_GRAPHS, "Graph GraphModule Interpreter Node Proxy Tracer symbolic_trace")
answer("torch.fx._symbolic_trace", is_fx_tracing=False, is_fx_symbolic_tracing=False)
add("torch.fx.experimental.symbolic_shapes", guard_or_false=bool, guard_or_true=bool, guard_size_oblivious=bool)
refuse("torch.export", _NO_GRAPHS, "Dim ExportedProgram export load save")
refuse("torch.onnx", _NO_GRAPHS, "ONNXProgram export")
answer("torch.onnx", is_in_onnx_export=False)
refuse("torch", _NO_GRAPHS, "SymBool SymFloat SymInt")
add("torch", sym_int=int, sym_float=float, sym_max=max, sym_min=min)
for _module in "torch._subclasses", "torch._subclasses.fake_tensor":
    refuse(_module, "use the meta device.", "FakeTensor FakeTensorMode")
answer("torch._subclasses.fake_tensor", is_fake=False)
answer("torch.utils._python_dispatch", is_traceable_wrapper_subclass=False)
refuse("torch.utils._python_dispatch", "there is no ATen dispatcher. Use `__torch_function__`.", "TorchDispatchMode")

for _module in "torch.compiler", "torch._dynamo":
    add(
        _module, is_compiling=flow.compiler.is_compiling, **_decorators("allow_in_graph assume_constant_result disable")
    )
    answer(_module, reset=None)
answer("torch.compiler", is_dynamo_compiling=False, is_exporting=False, cudagraph_mark_step_begin=None)
answer("torch._dynamo", graph_break=None, mark_dynamic=None, mark_static=None, mark_static_address=None)
# Settings may be assigned to these. They tune compilers that never run.
add("torch._dynamo.config", cache_size_limit=8, recompile_limit=8, suppress_errors=False, capture_scalar_outputs=False)
add("torch._dynamo.config", optimize_ddp=True, verbose=False)
add("torch._inductor.config", triton=types.SimpleNamespace())
add("torch._dynamo._trace_wrapped_higher_order_op", TransformGetItemToIndex)
# A module that fluvial has compiled keeps its original's names, so there is nothing for libraries to unwrap.
for _module in "torch._dynamo", "torch._dynamo.eval_frame":
    refuse(_module, "use `torch.compile`.", "OptimizedModule")

add("torch.nn.attention", SDPBackend, sdpa_kernel=changing_no_result)
add("torch.nn.attention.flex_attention", _DEFAULT_SPARSE_BLOCK_SIZE=128)
refuse("torch.nn.attention.flex_attention", _NO_FLEX, "AuxRequest BlockMask create_block_mask flex_attention")
