"""`backward` and `grad`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from fluvial.autograd.engine import run_engine
from fluvial.autograd.modes import in_grad_mode
from fluvial.autograd.nodes import Leaf, Node
from fluvial.autograd.reduction import Reduction
from fluvial.autograd.retention import accumulate, is_retaining, laid_out_like, run_afterwards
from fluvial.core.dispatch import refresh
from fluvial.core.host import run_time_input
from fluvial.core.level import constant_beside
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, alias, operand
from fluvial.distributed.advice import advised_by
from fluvial.distributed.env import get_world_size
from fluvial.func.batching import vmap
from fluvial.primitives.creation import full_like, zeros_like

Tensors = Tensor | Sequence[Tensor]
OptionalTensors = Tensor | Sequence[Tensor | None] | None


def _tracked(function: str, role: str, given: Tensors) -> list[Tensor]:
    tensors = [given] if isinstance(given, Tensor) or not isinstance(given, Iterable) else list(given)
    if not tensors:
        raise RuntimeError(f"{function}: `{role}` is empty. Pass at least one tensor.")
    for number, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{function}: `{role}` must be tensors, but element {number} is {type(tensor).__name__}.")
        if refresh(tensor)._node is None:
            raise RuntimeError(
                f"{function}: element {number} of `{role}` does not require grad and does not have a grad_fn."
                " Call `requires_grad_()` on the tensors to differentiate by, before computing with them."
            )
    return tensors


def _seeds(function: str, outputs: list[Tensor], given: OptionalTensors, batch_dims: int = 0) -> list[Tensor]:
    grads = [None] * len(outputs) if given is None else [given] if isinstance(given, Tensor) else list(given)
    if len(grads) != len(outputs):
        raise RuntimeError(f"{function}: got {len(outputs)} outputs but {len(grads)} gradients. Pass one for each.")
    seeds = []
    for number, (output, grad) in enumerate(zip(outputs, grads)):
        if grad is None:
            if batch_dims or output.numel() != 1 or output.dtype.is_complex:
                raise RuntimeError(
                    f"{function}: grad can be implicitly created only for real scalar outputs, unbatched, but output"
                    f" {number} is {output._meta}. Reduce it to one number, or pass its gradient."
                )
            grad = full_like(output, operand(1), attributes=(output.dtype, None))
        elif not isinstance(grad, Tensor):
            raise TypeError(f"{function}: gradients must be tensors or None, but got {type(grad).__name__}.")
        elif grad.ndim < batch_dims or grad.shape[batch_dims:] != output.shape:
            raise RuntimeError(
                f"{function}: Mismatch in shape: gradient {number} is {list(grad.shape)}, but its output is"
                f" {list(output.shape)}" + (", which it must be after its batch dimension." if batch_dims else ".")
            )
        elif grad.dtype.is_complex != output.dtype.is_complex:
            raise RuntimeError(f"{function}: gradient {number} is {grad.dtype}, but its output is {output.dtype}.")
        elif grad.is_global != output.is_global:
            if grad.is_global or grad.ndim:
                raise RuntimeError(f"{function}: of output {number} and its gradient, only one is global. Convert it.")
            grad = constant_beside(grad, output)
        seeds.append(grad.to(output.dtype))
    if batch_dims and len(sizes := {len(seed) for seed in seeds}) > 1:
        raise ValueError(f"{function}: the gradients must have batches of one size, but have sizes {sorted(sizes)}.")
    return seeds


def _nodes(tensors: Sequence[Tensor]) -> list[Any]:
    return [tensor._node for tensor in tensors]


def _all_nodes(tensor: Tensor) -> list[Any]:
    """A dual tensor has a second node, for what was computed from it once unpacked."""
    inner = tensor._inner._node if tensor._level is not None and tensor._level.joins_outer_tape else None
    return [tensor._node] if inner is None or inner is tensor._node else [tensor._node, inner]


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: OptionalTensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | Any, ...]:
    """The gradients of `outputs`, weighted by `grad_outputs`, with respect to `inputs`.

    With `is_grads_batched`, the first dimension of each of `grad_outputs` is a batch, and the engine still runs once:

    >>> x = flow.tensor([1.0, 2.0], requires_grad=True)
    >>> grad(x * x, x, flow.eye(2), is_grads_batched=True)
    (tensor([[2., 0.],
            [0., 4.]]),)
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported. Use `backward` to accumulate into leaves.")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or unset.")
    outputs, inputs = _tracked("grad", "outputs", outputs), _tracked("grad", "inputs", inputs)
    seeds = _seeds("grad", outputs, grad_outputs, int(is_grads_batched))
    retain = create_graph if retain_graph is None else retain_graph

    def pull_back(*seeds: Tensor) -> dict[int, Tensor]:
        targets = [_all_nodes(tensor) for tensor in inputs]
        found = run_engine(zip(_nodes(outputs), seeds), [*itertools.chain(*targets)], create_graph, retain)
        grads = {}
        for number, tensor in enumerate(inputs):
            if parts := [found[node] for node in targets[number] if node in found]:
                grads[number] = laid_out_like(sum(parts[1:], parts[0]), tensor)
            elif materialize_grads:
                grads[number] = zeros_like(tensor).requires_grad_(bool(create_graph))
            elif not allow_unused:
                raise RuntimeError(
                    f"grad: input {number} appears to not have been used in the graph."
                    " Set allow_unused=True to get None for it."
                )
        return grads

    grads = in_grad_mode(bool(create_graph), vmap(pull_back) if is_grads_batched else pull_back, *seeds)
    return tuple(map(grads.get, range(len(inputs))))


def backward(
    tensors: Tensors,
    grad_tensors: OptionalTensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `grad` of each leaf that they depend on, or of each of `inputs`.

    >>> x = flow.tensor([1.0, 2.0], requires_grad=True)
    >>> backward((x * x).sum())
    >>> x.grad
    tensor([2., 4.])
    """
    if any(not level.joins_outer_tape for level in state.transforms):
        raise RuntimeError("backward: inside a transform, a gradient has no place in `grad`. Use `func.grad`.")
    tensors = _tracked("backward", "tensors", tensors)
    owners: dict[Node, Tensor] = {}
    if inputs is not None:
        inputs = _tracked("backward", "inputs", inputs)
        owners = dict(zip(_nodes(inputs), inputs))
    retain = create_graph if retain_graph is None else retain_graph
    if state.postponed is not None:
        state.postponed.append((tensors, grad_tensors, retain, create_graph, inputs))
        return

    def propagate() -> None:
        seeds = _seeds("backward", tensors, grad_tensors)
        if state.loss_scale is not None:
            seeds = [seed * run_time_input(state.loss_scale) for seed in seeds]
        run = functools.partial(run_engine, zip(_nodes(tensors), seeds), list(owners) or None, create_graph, retain)
        if get_world_size() == 1 and state.advisor is None:
            return _store(run(), owners)
        reduction = Reduction()
        found = run(reduction.take)
        with advised_by(None):
            reduction.finish()
            _store(found, owners)

    in_grad_mode(bool(create_graph), propagate)


def _store(found: dict[Node, Tensor], owners: dict[Node, Tensor]) -> None:
    for node in list(found):
        owner = node.owner() if isinstance(node, Leaf) else owners[node]
        if owner is not None and owner._node is not None and not is_retaining(node):
            accumulate(owner, _own_handle(laid_out_like(found.pop(node), owner)))
            run_afterwards(node, owner)


def _own_handle(tensor: Tensor) -> Tensor:
    return alias(tensor, tensor._node)
