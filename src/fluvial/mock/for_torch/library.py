"""Custom ops. One is its Python function, with the derivative that is registered for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import fluvial as flow
from fluvial.mock.registry import add, refuse

_ops: dict[str, CustomOpDef] = {}


class CustomOpDef:
    def __init__(self, name: str, function: Callable[..., Any], device_types: Any) -> None:
        functools.update_wrapper(self, function)
        self._name, self._signature = name, inspect.signature(function)
        self._kernels: dict[str | None, Callable[..., Any]] = {}
        self._derivative: type[flow.autograd.Function] | None = None
        self.default = self
        self.register_kernel(device_types, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._derivative is None:
            return self._run(*args, **kwargs)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self._derivative.apply(*bound.args, **bound.kwargs)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        device = next((arg.device.type for arg in (*args, *kwargs.values()) if isinstance(arg, flow.Tensor)), "cpu")
        if (kernel := self._kernels.get(device, self._kernels.get(None))) is None:
            raise NotImplementedError(f"{self._name} has kernels for {list(self._kernels)}, but none for {device!r}.")
        return kernel(*args, **kwargs)

    def register_kernel(self, device_types: Any, fn: Callable[..., Any] | None = None) -> Any:
        if fn is None:
            return functools.partial(self.register_kernel, device_types)
        self._kernels |= dict.fromkeys(device_types if isinstance(device_types, list | tuple) else [device_types], fn)
        return fn

    def register_fake(self, fn: Callable[..., Any]) -> Any:
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Callable[..., Any], *, setup_context: Any = None) -> None:
        methods = {"forward": self._run, "backward": backward, "setup_context": setup_context or (lambda *args: None)}
        members = {name: staticmethod(method) for name, method in methods.items()}
        self._derivative = type(self._name, (flow.autograd.Function,), members)


def custom_op(
    name: str, fn: Any = None, /, *, mutates_args: Any, device_types: Any = None, schema: Any = None, tags: Any = None
) -> Any:
    """`mutates_args`, `schema` and `tags` describe the function to a tracer. Fluvial sees what it does."""
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args, device_types=device_types)
    _ops[name] = CustomOpDef(name, fn, device_types)
    return _ops[name]


def _find(op: str | CustomOpDef) -> CustomOpDef:
    if isinstance(op, str) and op not in _ops:
        raise RuntimeError(f"there is no custom op {op!r}. Define it with `torch.library.custom_op`.")
    return _ops[op] if isinstance(op, str) else op


def register_kernel(op: str | CustomOpDef, device_types: Any, func: Any = None, /) -> Any:
    return _find(op).register_kernel(device_types, func)


def register_fake(op: str | CustomOpDef, func: Any = None, /) -> Any:
    return register_kernel(op, "meta", func)


def register_autograd(op: str | CustomOpDef, backward: Callable[..., Any], /, *, setup_context: Any = None) -> None:
    _find(op).register_autograd(backward, setup_context=setup_context)


class _Namespace:
    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if not self._name and not name.startswith("__"):
            return _Namespace(name)
        if (qualified := f"{self._name}::{name}") not in _ops:
            raise AttributeError(
                f"torch.ops has no {qualified}: on fluvial it holds only `torch.library`'s custom ops."
            )
        return _ops[qualified]


add("torch", ops=_Namespace())
add("torch.library", CustomOpDef, custom_op, register_autograd, register_fake, register_kernel)
refuse("torch.library", "there is no ATen dispatcher. Use `torch.library.custom_op`.", "Library define impl")
