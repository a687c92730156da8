"""The older weight and spectral normalization, in which a hook computes the weight before each call."""

from __future__ import annotations

from typing import Any, TypeVar

from fluvial.core.tensor import Tensor
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import Parameter
from fluvial.nn.utils import normalizers

M = TypeVar("M", bound=Module)


class _Recompute:
    """The hook. It replaces the parameter `name` with tensors whose names add `suffixes` to that."""

    suffixes: tuple[str, ...]
    name: str

    def compute(self, *parts: Tensor, is_training: bool) -> Tensor:
        raise NotImplementedError

    def weight(self, module: Module, is_training: bool = False) -> Tensor:
        return self.compute(*(getattr(module, self.name + suffix) for suffix in self.suffixes), is_training=is_training)

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, module.training))

    def install(self, module: M, *parts: Tensor) -> M:
        delattr(module, self.name)
        for suffix, part in zip(self.suffixes, parts):
            register: Any = module.register_parameter if isinstance(part, Parameter) else module.register_buffer
            register(self.name + suffix, part)
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def remove(cls, module: M, name: str, caller: str) -> M:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = Parameter(hook.weight(module))
                for suffix in *cls.suffixes, "":
                    delattr(module, name + suffix)
                del module._forward_pre_hooks[key]
                module.register_parameter(name, weight)
                return module
        raise ValueError(f"{caller}: {module._get_name()} has none on {name!r}.")


def _parameter(module: Module, name: str, caller: str) -> Parameter:
    if module._parameters.get(name) is None:
        raise RuntimeError(f"{caller}: {module._get_name()} has no parameter {name!r}. Was it normalized already?")
    return module._parameters[name]


class _WeightNorm(_Recompute):
    suffixes = "_g", "_v"

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute(self, *parts: Tensor, is_training: bool) -> Tensor:
        return normalizers.with_magnitudes(parts[0], parts[1], self.dim)


class _SpectralNorm(_Recompute):
    suffixes = "_orig", "_u", "_v"

    def __init__(self, name: str, count: int, dim: int, eps: float) -> None:
        self.name, self.count, self.dim, self.eps = name, count, dim, eps

    def compute(self, *parts: Tensor, is_training: bool) -> Tensor:
        weight, left, right = parts
        matrix = normalizers.as_matrix(weight, self.dim)
        normalizers.refine(matrix.mH, right, left, self.count * is_training, self.eps)
        return weight / normalizers.largest_singular_value(matrix, left, right)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Learn the lengths of a weight's slices along `dim` as `weight_g`, and their directions as `weight_v`.

    >>> list(weight_norm(flow.nn.Linear(3, 2)).state_dict())
    ['bias', 'weight_g', 'weight_v']
    """
    weight = _parameter(module, name, "weight_norm").detach()
    _WeightNorm(name, dim).install(module, Parameter(normalizers.magnitudes(weight, dim)), Parameter(weight))
    setattr(module, name, weight)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight an ordinary parameter again, with the value that it has now."""
    return _WeightNorm.remove(module, name, "remove_weight_norm")


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a weight by its largest singular value, whose estimate each call in training improves.

    >>> list(spectral_norm(flow.nn.Linear(3, 2)).state_dict())
    ['bias', 'weight_orig', 'weight_u', 'weight_v']
    """
    normalizers.check_iterations(n_power_iterations)
    weight, dim = _parameter(module, name, "spectral_norm"), normalizers.output_dim(module, dim)
    directions = normalizers.random_directions(normalizers.as_matrix(weight.detach(), dim), eps)
    _SpectralNorm(name, n_power_iterations, dim, eps).install(module, weight, *directions)
    setattr(module, name, weight.detach())
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight an ordinary parameter again, with the value that it has now."""
    return _SpectralNorm.remove(module, name, "remove_spectral_norm")
