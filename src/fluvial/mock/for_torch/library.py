"""Custom ops. One is its Python function, with the derivative that is registered for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import fluvial as flow
from fluvial.mock.for_torch.pytree import tree_leaves
from fluvial.mock.registry import add, refuse

_ops: dict[str, CustomOpDef] = {}


class _Underived(flow.autograd.Function):
    """A kernel may leave the tape, as through NumPy. Its gradient would then be missing without a word."""

    @staticmethod
    def forward(ctx: Any, name: str, run: Callable[[], Any], *tracked: flow.Tensor) -> Any:
        ctx.op_name = name
        return run()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise RuntimeError(f"{ctx.op_name} has no derivative. Give it one with `register_autograd`.")


class CustomOpDef:
    def __init__(self, name: str, function: Callable[..., Any], device_types: Any, mutates: bool) -> None:
        functools.update_wrapper(self, function)
        self._name, self._signature = name, inspect.signature(function)
        self._kernels: dict[str | None, Callable[..., Any]] = {}
        self._derivative: Callable[[dict[str, Any]], Any] | None = None
        self.default, self._mutates = self, mutates
        self.register_kernel(device_types, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tracked = [x for x in tree_leaves((args, kwargs)) if isinstance(x, flow.Tensor) and x.requires_grad]
        if not (tracked and flow.is_grad_enabled()) or (self._mutates and self._derivative is None):
            return self._run(*args, **kwargs)
        if self._derivative is None:
            return _Underived.apply(self._name, functools.partial(self._run, *args, **kwargs), *tracked)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if sum(isinstance(x, flow.Tensor) and x.requires_grad for x in bound.args) != len(tracked):
            raise NotImplementedError(f"{self._name}: gradients do not reach tensors in lists. Pass them one by one.")
        return self._derivative(bound.kwargs).apply(*bound.args)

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
        def derivative(keywords: dict[str, Any]) -> Any:
            def setup(ctx: Any, inputs: Any, output: Any) -> None:
                if setup_context is not None:
                    setup_context(
                        ctx=ctx, inputs=inputs, output=output, **{"keyword_only_inputs": keywords} if keywords else {}
                    )

            methods = {
                "forward": lambda *args: self._run(*args, **keywords),
                "backward": backward,
                "setup_context": setup,
            }
            return type(self._name, (flow.autograd.Function,), {name: staticmethod(f) for name, f in methods.items()})

        self._derivative = derivative


def custom_op(
    name: str, fn: Any = None, /, *, mutates_args: Any, device_types: Any = None, schema: Any = None, tags: Any = None
) -> Any:
    """`schema` and `tags` describe the function to a tracer. Fluvial sees what it does."""
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args, device_types=device_types)
    _ops[name] = CustomOpDef(name, fn, device_types, bool(mutates_args))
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
