"""Global tensors in bulk: conversions of nested data, and a mode in which factories make them."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core import trees
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed.conversion import _listed_sbp
from fluvial.distributed.defaults import GlobalMode, making_tensors_in
from fluvial.distributed.env import get_rank, get_world_size
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.sbp import sbp as Sbp
from fluvial.distributed.unison import on_rank, together
from fluvial.ops import zeros
from fluvial.serialization.parcels import put_together, taken_apart

__all__ = ["current_global_mode", "global_mode", "to_global", "to_local"]


def _mapped(convert: Callable[[Tensor], Tensor], input: Any) -> Any:
    """A tensor that appears twice is converted once."""
    leaves, structure = trees.flatten(input)
    tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}
    converted = {key: convert(tensor) for key, tensor in tensors.items()}
    result = trees.unflatten(structure, [converted.get(id(leaf), leaf) for leaf in leaves])
    if isinstance(input, dict) and hasattr(input, "_metadata"):
        result._metadata = input._metadata
    return result


def _filled_in(input: Any, placement: Placement) -> Any:
    """For a rank outside the placement that passed None, the first rank's input with stand-ins for its tensors."""
    tensors = [leaf for leaf in trees.flatten(input)[0] if isinstance(leaf, Tensor)]
    if len(placement._ranks) == get_world_size() or (tensors and all(x.is_global for x in tensors)):
        return input
    lacks = together("to_global", lambda: input is None)
    if not any(lacks) or all(lacks):
        return input
    if missing := [rank for rank in placement._ranks if lacks[rank]]:
        raise ValueError(f"to_global: only ranks outside {placement} may pass None, but ranks {missing} did.")

    def describe() -> tuple[bytes, list[Any]]:
        rest, found = taken_apart(input)
        if any(x.is_global for x in found):
            raise ValueError("to_global: the input has global tensors, so every rank must pass it, and not None.")
        return rest, [(x.shape, x.dtype, x.requires_grad) for x in found]

    rest, facts = on_rank(placement._ranks[0], "to_global", describe)
    if not lacks[get_rank()]:
        return input
    stand_ins = [zeros((), dtype=dtype, device="cpu", requires_grad=grad).expand(size) for size, dtype, grad in facts]
    return put_together(rest, stand_ins)


def to_global(
    input: Any, placement: Placement | None = None, sbp: Any = None, warn_on_non_tensor_leaf: bool = True, **kwargs: Any
) -> Any:
    """`Tensor.to_global`, for each tensor in nested dicts, lists and tuples. Other leaves stay as they are.

    `sbp` may be a function of the input and one of its tensors. If the tensors are local, ranks outside the placement
    may pass None.

    >>> to_global({"x": [flow.ones(2)]}, flow.placement.all("cpu"), flow.sbp.split(0))["x"][0].sbp
    (fluvial.sbp.split(dim=0),)
    """
    if not isinstance(placement, Placement | None):
        raise TypeError(f"to_global: `placement` must be a fluvial.placement, but got {placement!r}.")
    input = input if placement is None else _filled_in(input, placement)
    others = {type(leaf).__name__ for leaf in trees.flatten(input)[0] if not isinstance(leaf, Tensor)}
    if others and warn_on_non_tensor_leaf:
        warnings.warn(f"to_global: leaves of the types {sorted(others)} are not tensors, and stay so.", stacklevel=2)
    is_function = callable(sbp) and not isinstance(sbp, Sbp)
    return _mapped(lambda x: x.to_global(placement, sbp(input, x) if is_function else sbp, **kwargs), input)


def to_local(input: Any, *, copy: bool = False) -> Any:
    """`Tensor.to_local`, for each global tensor in nested dicts, lists and tuples.

    >>> to_local([flow.ones(2, placement=flow.placement.all("cpu"), sbp=flow.sbp.split(0)), 3])
    [tensor([1., 1.]), 3]
    """
    return _mapped(lambda x: x.to_local(copy=copy) if x.is_global else x.clone() if copy else x, input)


def global_mode(
    enabled: bool, placement: Placement | None = None, sbp: Sbp | Sequence[Sbp] | None = None
) -> contextlib._GeneratorContextManager[None]:
    """In this block or decorated function, this thread's factories that name no device make global tensors.

    A tensor that lacks the dimension to split is broadcast instead.

    >>> with global_mode(True, flow.placement.all("cpu"), flow.sbp.split(1)):
    ...     layer = flow.nn.Linear(4, 2)
    >>> layer.weight.sbp, layer.bias.sbp
    ((fluvial.sbp.split(dim=1),), (fluvial.sbp.broadcast,))
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"global_mode: `enabled` must be True or False, but got {enabled!r}.")
    if not enabled:
        return making_tensors_in(None)
    if placement is None or sbp is None:
        raise ValueError(f"global_mode: expected both `placement` and `sbp`, but got {placement}, {sbp}.")
    if not isinstance(placement, Placement):
        raise TypeError(f"global_mode: `placement` must be a fluvial.placement, but got {placement!r}.")
    return making_tensors_in(GlobalMode(True, placement, _listed_sbp(sbp, placement)))


def current_global_mode() -> GlobalMode:
    """This thread's mode: whether it `is_enabled`, and if so its `placement` and `sbp`.

    >>> current_global_mode()
    GlobalMode(is_enabled=False, placement=None, sbp=None)
    """
    mode = state.default_device
    return mode if isinstance(mode, GlobalMode) else GlobalMode(False, None, None)


publish(globals())
