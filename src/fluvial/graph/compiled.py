"""`compile`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar, Unpack, overload

from fluvial.autograd.nodes import next_order
from fluvial.autograd.regions import finish_region
from fluvial.autograd.static import with_static_plans
from fluvial.compiler.recorder import Recorder
from fluvial.core.state import state
from fluvial.nn import Module
from fluvial.nn.modules.changes import watch

F = TypeVar("F", bound=Callable[..., Any])
_LABEL = "Compiled"
_MODES = None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


def recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run `function`'s Python on every call, and its tensor work as one compiled program."""

    @functools.wraps(function, updated=())
    def recording(*args: Any, **kwargs: Any) -> Any:
        if state.recorder is not None or state.observers:  # observers are owed each node as it is made
            return function(*args, **kwargs)
        recorder = Recorder(next_order())
        return recorder.call(lambda: function(*args, **kwargs), lambda: finish_region(recorder, _LABEL))[0]

    return recording


def replayed(function: Callable[..., Any]) -> Callable[..., Any]:
    owner = getattr(function, "__self__", None)

    @functools.wraps(function, updated=())
    def watching(*args: Any, **kwargs: Any) -> Any:
        if isinstance(owner, Module):  # a method such as `forward` bypasses the module's own `__call__`
            watch(owner)
        return function(*args, **kwargs)

    return with_static_plans(watching, _LABEL, otherwise=recorded(function))


class CompiledModule(Module):
    """A module whose calls are compiled. All else is the original's: its parameters, their names and its methods."""

    __slots__ = ("_call", "_compiler", "_original")

    def __init__(self, original: Module, compiler: Callable[[Any], Callable[..., Any]]) -> None:
        own = {"__dict__": original.__dict__, "_original": original, "_compiler": compiler, "_call": compiler(original)}
        for name, value in own.items():
            object.__setattr__(self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    forward = __call__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    @property
    def _orig_mod(self) -> Module:
        """PyTorch's name for the original, by which programs unwrap it before they save it."""
        return self._original

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModule, (self._original, self._compiler)

    def __bool__(self) -> bool:
        return bool(self._original)

    def __repr__(self) -> str:
        return f"compile({self._original!r})"


def _delegate(name: str) -> Callable[..., Any]:
    def delegated(self: CompiledModule, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._original, name)(*args, **kwargs)
        return self if result is self._original else result

    return delegated


# The original may override any of these.
_METHODS = [name for name, member in vars(Module).items() if inspect.isfunction(member) and not name.endswith("__")]
for _name in {*_METHODS, "__setattr__", "__delattr__", "__getitem__", "__len__"} - {"forward"}:
    setattr(CompiledModule, _name, _delegate(_name))


class _Options(TypedDict, total=False):
    static: bool
    disable: bool
    fullgraph: bool
    dynamic: bool | None
    mode: str | None


@overload
def compile(model: F, **options: Unpack[_Options]) -> F: ...
@overload
def compile(model: None = None, **options: Unpack[_Options]) -> Callable[[F], F]: ...
def compile(
    model: Callable[..., Any] | None = None,
    *,
    static: bool = False,
    disable: bool = False,
    # PyTorch's hints. There are no graph breaks to forbid, every size is dynamic, and there is nothing to tune.
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
) -> Any:
    """Fuse the tensor work of a function or module, forward and backward. It works as a decorator too.

    By default its Python runs on every call, so it gives eager's results whatever that does. With `static=True` its
    Python runs once for each signature: the shapes, strides and dtypes of the tensors, the other arguments, the grad
    mode and each module's mode. Neither makes new machine code for a new shape.

    >>> compile(lambda x: (x * 2).sum() if x[0] > 0 else x)(flow.ones(3))
    tensor(6.)
    """
    if mode not in _MODES:
        raise RuntimeError(f"compile: mode must be one of {list(_MODES)}, but got {mode!r}.")
    if model is None:
        return functools.partial(compile, static=static, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, but got {type(model).__name__}.")
    if disable:
        return model
    compiler = replayed if static else recorded
    return CompiledModule(model, compiler) if isinstance(model, Module) else compiler(model)
