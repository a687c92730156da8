"""Modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fluvial.core.tensor import Tensor
from fluvial.primitives.joining import concatenate

if TYPE_CHECKING:
    from fluvial.nn import Module


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with other tensors in place of its parameters and buffers of those names.

    >>> functional_call(flow.nn.Linear(1, 1), {"weight": flow.ones(1, 1), "bias": flow.ones(1)}, flow.ones(1))
    tensor([2.])
    """
    given = parameter_and_buffer_dicts
    parts = given if isinstance(given, tuple | list) else [given]
    if not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(f"functional_call: expected a dict of tensors, or several, but got {type(given).__name__}.")
    tensors = {name: tensor for part in parts for name, tensor in part.items()}  # type: ignore[union-attr]
    if len(tensors) < sum(map(len, parts)):
        raise ValueError("functional_call: a name appears in more than one of the dicts. Give each once.")
    with module._substituted(tensors, tie_weights, strict):
        result = module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    if isinstance(given, dict):
        given.update(tensors)
    return result


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked by name as new leaves, for `vmap` to map over.

    >>> stack_module_state([flow.nn.Linear(3, 1), flow.nn.Linear(3, 1)])[0]["weight"].shape
    fluvial.Size([2, 1, 3])
    """
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected at least one module, and all of one class and one mode.")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        layouts = [{name: (x.shape, x.dtype, x.requires_grad) for name, x in state.items()} for state in states]
        if any(layout != layouts[0] for layout in layouts):
            raise RuntimeError(
                "stack_module_state: the modules' tensors differ in name, shape, dtype or requires_grad."
            )
        return {
            name: concatenate(
                *(state[name].detach().unsqueeze(0) for state in states), attributes=(-1 - x.ndim,)
            ).requires_grad_(x.requires_grad)
            for name, x in states[0].items()
        }

    return stacked([dict(m.named_parameters()) for m in models]), stacked([dict(m.named_buffers()) for m in models])
