"""The base class of layers and models."""

from __future__ import annotations

import builtins
import functools
import importlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar

from fluvial.autograd.attributes import RemovableHandle
from fluvial.autograd.modes import no_grad
from fluvial.core.device import device as Device
from fluvial.core.errors import error
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn.graph import GraphModule
from fluvial.nn.modules.changes import Registry, note_change, watch
from fluvial.nn.modules.hooks import (
    Hook,
    add_hook,
    call_with_hooks,
    global_entries,
    global_hooks,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
    with_options,
)
from fluvial.nn.modules.loading import IncompatibleKeys, fault_in, load_tensor, load_tree
from fluvial.nn.modules.substitution import substituted
from fluvial.nn.parameter import Buffer, Parameter, is_lazy
from fluvial.ops import empty_like
from fluvial.optim.optimizer import clear_gradients
from fluvial.primitives.methods.conversion import MemoryFormat, parse_destination

__all__ = [
    "Module", "register_module_buffer_registration_hook", "register_module_forward_hook",
    "register_module_forward_pre_hook", "register_module_full_backward_hook", "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook", "register_module_parameter_registration_hook",
]  # fmt: skip

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class _Forwarding(Protocol[P, R]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


_MEMBERS = "_parameters", "_buffers", "_modules"
_REGISTRIES = (*_MEMBERS, "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_STATE_HOOKS = "_state_dict_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"
_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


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
    _forward_pre_hooks: dict[int, Hook]
    _forward_hooks: dict[int, Hook]
    _backward_pre_hooks: dict[int, Hook]
    _backward_hooks: dict[int, Hook]
    _state_dict_pre_hooks: dict[int, Hook]
    _state_dict_hooks: dict[int, Hook]
    _load_state_dict_pre_hooks: dict[int, tuple[Hook, bool]]  # each, and whether it takes the module
    _load_state_dict_post_hooks: dict[int, Hook]
    _compiled: Hook | None = None
    _version = 1  # of its entries in a state dict; `_load_from_state_dict` finds it in `local_metadata`
    _revision = 0
    _repr_attributes: tuple[str, ...] = ()  # the attributes in `extra_repr`

    def __init__(self) -> None:
        self.__dict__.update(training=True, _non_persistent_buffers_set=set(), **{name: {} for name in _STATE_HOOKS})
        self.__dict__.update({name: Registry(self) for name in _REGISTRIES})

    # Calling

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation, which a subclass defines. Call the module itself, so that its hooks run."""
        raise NotImplementedError(f'Module [{self._get_name()}] is missing the required "forward" function')

    forward: Callable[..., Any] = _missing_forward

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        if (recorder := state.recorder) is not None and recorder.is_static:
            watch(self)
        if self._compiled is not None:
            return self._compiled(*args, **kwargs)
        if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks:
            return call_with_hooks(self, args, kwargs)
        return call_with_hooks(self, args, kwargs) if global_hooks else self.forward(*args, **kwargs)

    if TYPE_CHECKING:  # a call has the signature of the subclass's `forward`

        def __call__(self: _Forwarding[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    else:
        __call__ = _call_impl

    def compile(self, **options: Any) -> None:
        """Run this module's calls through `fluvial.compile`, with these options, from now on."""
        compile = importlib.import_module("fluvial.graph").compile  # a higher layer
        self.__dict__["_compiled"] = functools.partial(compile(_call_uncompiled, **options), self)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each `forward`. It may return other arguments."""
        return add_hook(self._forward_pre_hooks, with_options(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each `forward`. It may return another output."""
        return add_hook(self._forward_hooks, with_options(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before each backward pass through it. It may return other gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` after each backward pass. It may return another `grad_input`."""
        return add_hook(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook
    _substituted = substituted

    # Members

    def _register_member(self, registry: str, name: str, value: Any, kind: builtins.type) -> None:
        if registry not in self.__dict__:
            raise AttributeError(f"{self._get_name()}: call `super().__init__()` before assigning {name!r}.")
        if not isinstance(name, str):
            raise TypeError(f"{self._get_name()}: a member's name must be a string, but got {name!r}.")
        if value is not None and not isinstance(value, kind):
            raise error(
                TypeError, f"cannot assign {type(value).__name__} to {name!r}: expected a {kind.__name__} or None."
            )
        if not name or "." in name:
            raise error(KeyError, f"a member's name cannot be empty or contain '.', but got {name!r}")
        if name not in self.__dict__[registry] and hasattr(self, name):
            raise error(KeyError, f"attribute {name!r} already exists")
        self._adopt(registry, name, value)

    def _adopt(self, registry: str, name: str, value: Any) -> None:
        for hook in global_entries(registry) if value is not None else ():
            value = value if (replacement := hook(self, name, value)) is None else replacement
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
                self._adopt("_modules", name, value)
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
        return {name: v for name, v in self.__dict__.items() if self._registry_of(name) is None and name != "_compiled"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes, _non_persistent_buffers_set=set(attributes["_non_persistent_buffers_set"]))
        self.__dict__.update({name: Registry(self, attributes.get(name, ())) for name in _REGISTRIES})
        self.__dict__.update({name: dict(attributes.get(name, ())) for name in _STATE_HOOKS})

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
        """The buffers and their dotted names. A tied one comes once, under its first name."""
        watch(self)
        return self._named_members("_buffers", prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly below this one, with their names."""
        watch(self)
        return self._named_members("_modules", "", recurse=False, unique=True)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once. With `recurse`, those of the modules below come too."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once. With `recurse`, those of the modules below come too."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        """The modules directly below this one."""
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

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Replace the module with a dotted name, or unless `strict`, add it to its parent."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule: expected a name and a module, but got {target!r} and {module!r}.")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with a dotted name, such as 'head.weight'."""
        return self._member_at(target, "_parameters")

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with a dotted name, such as 'norm.running_mean'."""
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
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or unless `set_to_none`, fill them with zeros."""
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
        """Move or convert the parameters and buffers in place. Integer ones keep their dtype.

        As in OneFlow, `to(nn.graph.GraphModule)` gives the module's settings in a graph instead.
        """
        if len(args) == 1 and (args[0] is Module or args[0] is GraphModule):
            return self if args[0] is Module else GraphModule(self)  # type: ignore[return-value]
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

    def share_memory(self) -> Self:
        """Move the parameters and buffers to memory that other processes can share."""
        return self._apply(Tensor.share_memory_)

    def type(self, dst_type: Any) -> Self:
        """Convert every parameter and buffer, integer ones too."""
        return self._convert_each_once(lambda tensor: tensor.type(dst_type))

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return self.to("cpu")

    def cuda(self, device: int | str | Device | None = None) -> Self:
        """Move the parameters and buffers to a GPU."""
        return self.to(Device("cuda", device) if device is None or isinstance(device, int) else device)

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self._cast_floats(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self._cast_floats(dtypes.bfloat16)

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self._cast_floats(dtypes.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self._cast_floats(dtypes.float64)

    # State dicts

    def _persistent_tensors(self) -> dict[str, Tensor]:
        tensors, left_out = self._parameters | self._buffers, self._non_persistent_buffers_set
        return {name: tensor for name, tensor in tensors.items() if tensor is not None and name not in left_out}

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep more than tensors in the state dict."""
        raise RuntimeError(f"{self._get_name()} has no extra state. Override `get_extra_state` to give it some.")

    def set_extra_state(self, state: Any) -> None:
        """Override it to take back, in `load_state_dict`, what `get_extra_state` gave."""
        raise RuntimeError(f"{self._get_name()} has no extra state. Override `set_extra_state` to give it some.")

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Module, name)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._persistent_tensors().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if self._overrides("get_extra_state"):
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers, by their dotted names. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            replacement = hook(self, destination, prefix, metadata)
            destination = destination if replacement is None else replacement
        return destination

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module adds to a state dict."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` afterwards. It may change the dict."""
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` with the module and the arguments of `_load_from_state_dict`, before that looks at them."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add_hook(self._load_state_dict_pre_hooks, (hook, with_module))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once the module is loaded. It may remove keys, to excuse them."""
        return add_hook(self._load_state_dict_post_hooks, hook)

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
        arguments = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        for hook, with_module in list(self._load_state_dict_pre_hooks.values()):
            hook(*[self] * with_module, *arguments)
        own: dict[str, Any] = self._persistent_tensors()
        own |= {_EXTRA_STATE_KEY_SUFFIX: None} if self._overrides("set_extra_state") else {}
        assign = local_metadata.get("assign_to_params_buffers", False)
        schedule = local_metadata.get("schedule", lambda write: write())
        for name, destination in own.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] * strict
            elif destination is None:
                schedule(functools.partial(self.set_extra_state, state_dict[key]))
            elif is_lazy(destination) and is_lazy(state_dict[key]):
                continue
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


def _call_uncompiled(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    watch(module)
    return call_with_hooks(module, args, kwargs)
