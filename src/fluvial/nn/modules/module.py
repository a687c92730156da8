"""The base class of layers and models."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from fluvial.autograd.attributes import RemovableHandle
from fluvial.autograd.modes import no_grad
from fluvial.core.device import device as Device
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn.modules.backward_hooks import BackwardHooks
from fluvial.nn.modules.changes import Registry, note_change, watch
from fluvial.nn.modules.loading import IncompatibleKeys, fault_in, load_tensor, load_tree
from fluvial.nn.modules.substitution import substituted
from fluvial.nn.parameter import Buffer, Parameter
from fluvial.ops import empty_like
from fluvial.optim.optimizer import clear_gradients
from fluvial.primitives.methods.conversion import MemoryFormat, parse_destination

__all__ = ["Module"]

_MEMBERS = "_parameters", "_buffers", "_modules"
_REGISTRIES = (*_MEMBERS, "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Module:
    """A layer or a model. Parameters, buffers and other modules register themselves when assigned as attributes.

    >>> class Scale(Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = Parameter(flow.tensor(2.0))
    ...
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(flow.ones(2)).tolist(), list(Scale().state_dict())
    ([2.0, 2.0], ['factor'])
    """

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: dict[int, tuple[Callable[..., Any], bool]]  # each, and whether it takes kwargs
    _forward_hooks: dict[int, tuple[Callable[..., Any], bool, bool]]  # and whether it is always called
    _backward_pre_hooks: dict[int, Callable[..., Any]]
    _backward_hooks: dict[int, Callable[..., Any]]
    _revision = 0
    _repr_attributes: tuple[str, ...] = ()  # the attributes in `extra_repr`

    def __init__(self) -> None:
        self.__dict__.update(training=True, _non_persistent_buffers_set=set())
        self.__dict__.update({name: Registry(self) for name in _REGISTRIES})

    # Calling

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{self._get_name()}] is missing the required "forward" function')

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.recorder is not None:
            watch(self)
        if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks:
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        waiting, output = list(self._forward_hooks.values()), None

        def run(hook: Callable[..., Any], with_kwargs: bool) -> Any:
            replacement = hook(self, args, kwargs, output) if with_kwargs else hook(self, args, output)
            return output if replacement is None else replacement

        try:
            for hook, with_kwargs in list(self._forward_pre_hooks.values()):
                given = hook(self, args, kwargs) if with_kwargs else hook(self, args)
                if given is None:
                    continue
                if not with_kwargs:
                    args = given if isinstance(given, tuple) else (given,)
                elif isinstance(given, tuple) and len(given) == 2:
                    args, kwargs = given
                else:
                    raise RuntimeError(f"a forward pre-hook must return None or (args, kwargs), but got {given!r}.")
            backward = BackwardHooks(self) if self._backward_hooks or self._backward_pre_hooks else None
            args = backward.around_inputs(args) if backward else args
            output = self.forward(*args, **kwargs)
            while waiting:
                output = run(*waiting.pop(0)[:2])
        except Exception:
            for hook, with_kwargs, always_call in waiting:
                if always_call:
                    run(hook, with_kwargs)
            raise
        return backward.around_output(output) if backward else output

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each `forward`. It may return other arguments."""
        return _add_hook(self._forward_pre_hooks, (hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each `forward`. It may return another output."""
        return _add_hook(self._forward_hooks, (hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before each backward pass through it. It may return other gradients."""
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` after each backward pass. It may return another `grad_input`."""
        return _add_hook(self._backward_hooks, hook, prepend)

    _substituted = substituted

    # Members

    def _register_member(self, registry: str, name: str, value: Any, kind: type) -> None:
        if registry not in self.__dict__:
            raise AttributeError(f"{self._get_name()}: call `super().__init__()` before assigning {name!r}.")
        if not isinstance(name, str):
            raise TypeError(f"{self._get_name()}: a member's name must be a string, but got {name!r}.")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"cannot assign {type(value).__name__} to {name!r}: expected a {kind.__name__} or None.")
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain '.', but got {name!r}")
        if name not in self.__dict__[registry] and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        self.__dict__[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or None in place of one."""
        self._register_member("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that is not learned. It is in the state dict if it is `persistent`."""
        self._register_member("_buffers", name, tensor, Tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child, or None in place of one."""
        self._register_member("_modules", name, module, Module)

    register_module = add_module

    def _registry_of(self, name: str) -> str | None:
        return next((registry for registry in _MEMBERS if name in self.__dict__.get(registry, ())), None)

    def __setattr__(self, name: str, value: Any) -> None:
        attributes, home = self.__dict__, self._registry_of(name)
        if isinstance(value, Parameter) or home == "_parameters":
            self._vacate(name, home, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Module) or home == "_modules":
            self._vacate(name, home, "_modules")
            # Unlike `add_module`, assignment may shadow an attribute of the class.
            if isinstance(value, Module) and "_modules" in attributes:
                self._modules[name] = value
            else:
                self.add_module(name, value)
        elif isinstance(value, Buffer):
            self._vacate(name, home, "_buffers")
            self.register_buffer(name, value, value.persistent)
        elif home == "_buffers":
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        elif name in _REGISTRIES:
            old, entries = attributes.get(name, ()), dict(value)
            attributes[name] = Registry(self, entries)
            attributes[name].sync(*old)
        else:
            # What `forward` itself stores while it is traced is no reason to trace it again.
            if attributes.get(name, self) is not value and (name == "training" or state.recorder is None):
                note_change(self, of_mode=name == "training")
            object.__setattr__(self, name, value)

    def _vacate(self, name: str, home: str | None, new_home: str) -> None:
        if home != new_home and name in self.__dict__:
            delattr(self, name)

    def __delattr__(self, name: str) -> None:
        home = self._registry_of(name)
        if home is None:
            object.__delattr__(self, name)
        else:
            del self.__dict__[home][name]
            self._non_persistent_buffers_set.discard(name)

    def __getattr__(self, name: str) -> Any:
        # Members are plain attributes. Wrappers that fall back on another object still call this through `super()`.
        home = self._registry_of(name)
        if home is None:
            advice = "" if "_modules" in self.__dict__ else ". Call `super().__init__()` first"
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{advice}")
        return self.__dict__[home][name]

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if not name[0].isdigit()]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if self._registry_of(name) is None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes, _non_persistent_buffers_set=set(attributes["_non_persistent_buffers_set"]))
        self.__dict__.update({name: Registry(self, attributes[name]) for name in _REGISTRIES})

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted names."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def _named_members(self, registry: str, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, unique) if recurse else [(prefix, self)]:
            for name, member in module.__dict__[registry].items():
                if member is not None and id(member) not in seen:
                    if unique:
                        seen.add(id(member))
                    yield _dotted(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters and their dotted names. A tied one comes once, under its first name."""
        watch(self)
        return self._named_members("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        watch(self)
        return self._named_members("_buffers", prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        watch(self)
        return self._named_members("_modules", "", recurse=False, unique=True)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def _member_at(self, target: str, registry: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner.__dict__[registry]:
            raise AttributeError(f"{name!r} is not one of the {registry[1:]} of {owner._get_name()}.")
        return owner.__dict__[registry][name]

    def get_submodule(self, target: str) -> Module:
        """The module with a dotted name, such as 'blocks.0.attention'."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"get_submodule: {name!r} in {target!r} is not a module.")
        return module

    def get_parameter(self, target: str) -> Parameter:
        return self._member_at(target, "_parameters")

    def get_buffer(self, target: str) -> Tensor:
        return self._member_at(target, "_buffers")

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        """Set `training`, here and below. Dropout and batch normalization depend on it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: expected True or False, but got {mode!r}.")
        self.training = mode
        for child in self._modules.values():
            if child is not None:
                child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    # Conversions

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for _, parameter in self._named_members("_parameters", "", recurse=False, unique=True):
                for tensor in parameter, parameter.grad:
                    if tensor is not None and (converted := fn(tensor)) is not tensor:
                        tensor.data = converted
        for name, buffer in self._buffers.items():
            self._buffers[name] = None if buffer is None else fn(buffer)
        return self

    def _convert_each_once(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert each tensor once, so that tied ones stay tied."""
        once = functools.cache(convert)
        return self._apply(once) if recurse else self._apply(once, recurse=False)

    def to(
        self,
        *args: Any,
        device: str | Device | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Move or convert the parameters and buffers in place. Integer ones keep their dtype."""
        where, dtype, _ = parse_destination(args, device, dtype)
        if dtype is not None and not dtypes.is_inexact(dtype):
            raise TypeError(f"to: a module takes only floating-point or complex dtypes, but got {dtype}.")

        def convert(tensor: Tensor) -> Tensor:
            return tensor.to(
                device=where,
                dtype=dtype if dtypes.is_inexact(tensor.dtype) else None,
                non_blocking=non_blocking,
                memory_format=memory_format if tensor.ndim in (4, 5) else None,
            )

        return self._convert_each_once(convert)

    def to_empty(self, *, device: str | Device | None, recurse: bool = True) -> Self:
        """Give the parameters and buffers new memory on `device`, without their values."""
        return self._convert_each_once(lambda tensor: empty_like(tensor, device=device), recurse)

    def to_global(self, placement: Any = None, sbp: Any = None) -> Self:
        """Apply `Tensor.to_global` to the parameters and buffers, in place."""
        return self._convert_each_once(lambda tensor: tensor.to_global(placement=placement, sbp=sbp))

    def to_local(self) -> Self:
        """Keep only this rank's piece of each global parameter and buffer."""
        return self._convert_each_once(lambda tensor: tensor if tensor._meta.layout is None else tensor.to_local())

    def _cast_floats(self, dtype: DType) -> Self:
        return self._convert_each_once(lambda tensor: tensor.to(dtype) if tensor.dtype.is_floating_point else tensor)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int | str | Device | None = None) -> Self:
        return self.to(Device("cuda", device) if device is None or isinstance(device, int) else device)

    def half(self) -> Self:
        return self._cast_floats(dtypes.float16)

    def bfloat16(self) -> Self:
        return self._cast_floats(dtypes.bfloat16)

    def float(self) -> Self:
        return self._cast_floats(dtypes.float32)

    def double(self) -> Self:
        return self._cast_floats(dtypes.float64)

    # State dicts

    def _persistent_tensors(self) -> dict[str, Tensor]:
        tensors, left_out = self._parameters | self._buffers, self._non_persistent_buffers_set
        return {name: tensor for name, tensor in tensors.items() if tensor is not None and name not in left_out}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._persistent_tensors().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers, by their dotted names. They share the module's memory."""
        destination = OrderedDict() if destination is None else destination
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Check this module's own entries, and schedule their writes. Subclasses override it to rename keys."""
        own, assign = self._persistent_tensors(), local_metadata.get("assign_to_params_buffers", False)
        schedule = local_metadata.get("schedule", lambda write: write())
        for name, destination in own.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] * strict
            elif fault := fault_in(key, state_dict[key], destination, assign):
                error_msgs.append(fault)
            else:
                schedule(functools.partial(load_tensor, self, name, state_dict[key], assign))
        for key in map(str, state_dict if strict else ()):
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and (self._modules.get(name) is None if dot else name not in own):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the tensors in, or with `assign`, adopt them. If any does not fit, nothing changes."""
        return load_tree(self, state_dict, strict, assign)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._repr_attributes)

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _add_hook(hooks: dict[int, Any], entry: Any, prepend: bool) -> RemovableHandle:
    earlier = list(hooks)
    handle = RemovableHandle(hooks, entry)
    for key in earlier if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle
