"""Makes a module's tensor a function of other tensors, which are learned in its place."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from fluvial.autograd import no_grad
from fluvial.core.errors import error
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor
from fluvial.nn.modules.container import ModuleDict, ModuleList
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "transfer_parametrizations_and_params", "type_before_parametrizations",
]  # fmt: skip


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside it, each parametrized tensor is computed once, however often it is read."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _inverted(step: Module, value: Any) -> Any:
    """What `step` turns into `value`. A step that cannot say counts as the identity."""
    with contextlib.suppress(NotImplementedError), no_grad():
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value
    return value


def _check_kept(before: Tensor, after: Any, what: str) -> None:
    if not isinstance(after, Tensor) or (after.shape, after.dtype) != (before.shape, before.dtype):
        got = after._meta if isinstance(after, Tensor) else type(after).__name__
        raise ValueError(f"{what} must keep a tensor of {before._meta} so, but gave {got}. Or pass unsafe=True.")


class ParametrizationList(ModuleList):
    """The chain of modules that computes one tensor from `original`, or from `original0`, `original1` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: expected one module or more, but got none.")
        super().__init__(modules)
        self.unsafe, before, sources = unsafe, original.detach(), original
        for step in reversed(modules):
            sources = _inverted(step, sources)
        self.is_tensor = isinstance(sources, Tensor)
        if not self.is_tensor and not (isinstance(sources, Sequence) and all(isinstance(x, Tensor) for x in sources)):
            raise error(ValueError, f"`right_inverse` must give a tensor or a sequence of them, but gave {sources!r}.")
        self.ntensors = 1 if self.is_tensor else len(sources)
        if self.is_tensor and sources.dtype is not original.dtype:
            raise error(ValueError, f"`right_inverse` must keep the dtype {original.dtype}, but gave {sources.dtype}.")
        for name, source in zip(self._names(), [sources] if self.is_tensor else sources):
            is_learned = isinstance(original, Parameter)
            _register(self, name, Parameter(source, original.requires_grad) if is_learned else source.detach())
        if not unsafe:
            _check_kept(before, self(), "a parametrization")
        if self.is_tensor:  # an optimizer that holds the tensor goes on training it
            original.data = sources
            _register(self, "original", original)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{number}" for number in range(self.ntensors)]

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the chain gives `value`."""
        for step in reversed(list(self)):
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(f"{step._get_name()} has no `right_inverse`, so its tensor cannot be assigned.")
            value = step.right_inverse(value)
        originals, values = [getattr(self, name) for name in self._names()], [value] if self.is_tensor else value
        if [getattr(x, "dtype", None) for x in values] != [x.dtype for x in originals]:
            raise ValueError(f"`right_inverse` must give tensors of {[x.dtype for x in originals]}, not {value!r}.")
        for original, new in zip(originals, values):
            original.data = new

    def forward(self) -> Tensor:
        first, *others = self
        value = first(*(getattr(self, name) for name in self._names()))
        for step in others:
            value = step(value)
        return value


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _computed_attribute(name: str) -> property:
    def get(module: Module) -> Tensor:
        chain, values = module.parametrizations[name], _cache.values
        if values is not None and chain not in values:
            values[chain] = chain()
        return chain() if values is None else values[chain]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _with_class_of_its_own(module: Module, base: type[Module], names: Sequence[str]) -> Module:
    """Properties live on classes, so each parametrized module needs one. Copies and pickles make theirs anew."""

    def reduce(module: Module, protocol: Any) -> tuple[Any, ...]:
        return _blank, (base, list(module.parametrizations)), module.__getstate__()

    members = {name: _computed_attribute(name) for name in names} | {"__reduce_ex__": reduce}
    module.__class__ = type(f"Parametrized{base.__name__}", (base,), members) if names else base
    return module


def _blank(base: type[Module], names: Sequence[str]) -> Module:
    """Pickles name this function."""
    return _with_class_of_its_own(object.__new__(base), base, names)


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """From now on, reading the tensor gives `parametrization(what it was)`. Only `unsafe` may change shape or dtype.

    >>> layer = register_parametrization(flow.nn.Linear(2, 2), "weight", flow.nn.Softmax(1))
    >>> layer.weight.sum().item() > 1.99, list(layer.state_dict())
    (True, ['bias', 'parametrizations.weight.original'])
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _check_kept(value := getattr(module, tensor_name), parametrization(value), "a parametrization")
            _check_kept(value, _inverted(parametrization, value), "`right_inverse`")
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    if (module._parameters | module._buffers).get(tensor_name) is None:
        raise ValueError(f"register_parametrization: {module._get_name()} has no parameter or buffer {tensor_name!r}.")
    chain = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    base = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    return _with_class_of_its_own(module, base, list(module.parametrizations))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module, or with no name any, is parametrized.

    >>> is_parametrized(flow.nn.Linear(1, 1))
    False
    """
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def type_before_parametrizations(module: Module) -> type[Module]:
    """The class that the module was made as."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def remove_parametrizations(module: Module, tensor_name: str, leave_parametrized: bool = True) -> Module:
    """Make the tensor an ordinary one again, with the value that it has now, or else with its original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {module._get_name()} has none on {tensor_name!r}.")
    chain, base = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if not (chain.is_tensor or leave_parametrized):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} has several originals. Leave it parametrized.")
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = chain()
    else:
        tensor = Parameter(chain(), chain.original0.requires_grad) if chain._parameters else chain()
    del module.parametrizations[tensor_name]
    _with_class_of_its_own(module, base, list(module.parametrizations))
    if not module.parametrizations:
        del module.parametrizations
    _register(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: Module, tensor_name: str | None = None
) -> Module:
    """Give `to_module` the same parametrizations and originals, of one tensor or of all."""
    for name in list(getattr(from_module, "parametrizations", ())) if tensor_name is None else [tensor_name]:
        chain = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(chain()))
        for step in chain:
            register_parametrization(to_module, name, step, unsafe=chain.unsafe)
        for original in chain._names():
            setattr(to_module.parametrizations[name], original, getattr(chain, original))
    return to_module


publish(globals())
