"""Small helpers, private names and older spellings that libraries have come to rely on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes

import fluvial as flow
from fluvial import Tensor, cuda
from fluvial.autograd.attributes import RemovableHandle
from fluvial.core.autocasting import converted
from fluvial.core.errors import Unsupported
from fluvial.mock.registry import REDIRECTS, add, answer, refuse
from fluvial.nn.modules.loading import IncompatibleKeys
from fluvial.primitives.methods.conversion import parse_destination

_LACKING = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2 complex32 chalf"
_DTYPES = {name: Unsupported(name, "there is no such dtype. Use a wider one.") for name in _LACKING.split()}


class finfo(flow.finfo):
    """It knows the 8-bit floats too, whose limits libraries look up when they are imported."""

    def __init__(self, type: Any = None) -> None:
        if isinstance(type, Unsupported) and type._name.startswith("float8"):
            facts = ml_dtypes.finfo(getattr(ml_dtypes, type._name))
            names = "eps", "max", "min", "resolution", "smallest_normal", "tiny"
            vars(self).update({name: float(getattr(facts, name)) for name in names}, bits=8, dtype=type._name)
        else:
            super().__init__(type)


def _check_with(error_type: type[Exception], cond: Any, message: Callable[[], Any] | None = None) -> None:
    if not cond:
        raise error_type("Expected cond to be True, but got False." if message is None else message())


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Any = None) -> None:
    _check_with(error_type, cond.all(), message)


def _assert(condition: Any, message: str) -> None:
    _check_with(AssertionError, condition, lambda: message)


def _assert_async(condition: Tensor, message: str = "Expected Tensor with single nonzero value.") -> None:
    _check_with(RuntimeError, condition, lambda: message)


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: flow.dtype) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


def _masked_sum(input: Tensor, dim: Any = None, *, keepdim: bool = False, mask: Tensor | None = None) -> Tensor:
    return (input if mask is None else input.where(mask, 0)).sum(dim, keepdim=keepdim)


def _masked_mean(input: Tensor, dim: Any = None, **options: Any) -> Tensor:
    return _masked_sum(input, dim, **options) / _masked_sum(flow.ones_like(input), dim, **options)


def _masked_var(input: Tensor, dim: Any = None, unbiased: bool = True, **options: Any) -> Tensor:
    deviations = input - _masked_mean(input, dim, **options | {"keepdim": True})
    count = _masked_sum(flow.ones_like(input), dim, **options)
    return _masked_sum(deviations.square(), dim, **options) / (count - int(unbiased)).clamp(min=0)


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def stepping(self: flow.optim.Optimizer, *args: Any, **kwargs: Any) -> Any:
        with flow.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return stepping


def save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    """In PyTorch's format, whatever the file is called."""
    kwargs.setdefault("format", "pt")
    flow.save(obj, f, *args, **kwargs)


def _activation(activation: str) -> Callable[[Tensor], Tensor]:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation should be relu or gelu, not {activation}.")
    return getattr(flow.nn.functional, activation)


def _parse_to(
    *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> tuple[Any, ...]:
    device, dtype, flags = parse_destination(args, device, dtype)
    return device, dtype, non_blocking or any(flags[:1]), memory_format


def get_deterministic_debug_mode() -> int:
    return flow.are_deterministic_algorithms_enabled() * (2 - flow.is_deterministic_algorithms_warn_only_enabled())


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    if (level := {"default": 0, "warn": 1, "error": 2}.get(str(debug_mode), debug_mode)) not in (0, 1, 2):
        raise RuntimeError(f"set_deterministic_debug_mode: expected default, warn or error, but got {debug_mode!r}.")
    flow.use_deterministic_algorithms(level != 0, warn_only=level == 1)


REDIRECTS["torch.torch"] = "torch"
REDIRECTS["torch.utils.tensorboard"] = "fluvial.mock.for_torch.tensorboard"
add("torch", get_deterministic_debug_mode, set_deterministic_debug_mode)
answer("torch", set_flush_denormal=False)  # PyTorch's answer where it cannot
add("torch._C._nn", _parse_to)
add("torch.nn.modules.module", _IncompatibleKeys=IncompatibleKeys)
add("torch", _assert, _assert_async, _check_tensor_all_with, _check_with, _softmax_backward_data, save)
add(
    "torch",
    _check=functools.partial(_check_with, RuntimeError),
    _check_value=functools.partial(_check_with, ValueError),
)
add("torch", _check_tensor_all=functools.partial(_check_tensor_all_with, RuntimeError))
add("torch", finfo, **_DTYPES)
add("torch", get_autocast_cpu_dtype=lambda: flow.get_autocast_dtype("cpu"))
add("torch", get_autocast_gpu_dtype=lambda: flow.get_autocast_dtype("cuda"))
add("torch", is_autocast_cpu_enabled=lambda: flow.is_autocast_enabled("cpu"))
answer("torch", get_num_interop_threads=1, set_num_interop_threads=None, is_distributed=False)
add("torch.serialization", save)
add("torch.masked", sum=_masked_sum, mean=_masked_mean, var=_masked_var)
add("torch.types", Number=int | float | bool, Device=flow.device | str | int | None, _dtype=flow.dtype, _size=flow.Size)
add("torch._prims_common", is_contiguous_or_false=Tensor.is_contiguous)
answer("torch._C", _get_tracing_state=None, _get_privateuse1_backend_name="privateuseone", _log_api_usage_once=None)
add("torch._C", _get_accelerator=lambda: flow.device("cuda" if cuda.is_available() else "cpu"))
refuse("torch._C", "there is no TorchScript.", "Graph Value")
add("torch.utils.hooks", RemovableHandle)
add("torch.nn.modules.transformer", _get_activation_fn=_activation)
add("torch.optim.optimizer", _use_grad_for_differentiable)
answer("torch.optim.optimizer", _default_to_fused_or_foreach=(False, False), _get_capturable_supported_devices=())
add("torch.amp.grad_scaler", flow.amp.GradScaler)
add(
    "torch.amp.autocast_mode",
    flow.autocast,
    _cast=lambda value, device_type, dtype: converted(value, {device_type: dtype}),
)
