"""Jacobians, Hessians and their products with vectors, of functions of a tensor or a tuple of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fluvial.autograd.gradients import grad
from fluvial.autograd.modes import enable_grad, set_grad_enabled
from fluvial.core import trees
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.func.tracking import Tracking
from fluvial.func.transforms import basis_of, blocks_of, check_real, jacfwd
from fluvial.func.transforms import grad as gradient_of
from fluvial.primitives.creation import zeros_like
from fluvial.primitives.joining import concatenate

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors: TypeAlias = Tensor | tuple[Tensor, ...]
Function: TypeAlias = Callable[..., Any]


def _as_tuple(name: str, role: str, given: Any) -> tuple[Tensor, ...]:
    tensors = given if isinstance(given, tuple) else (given,)
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError(f"{name}: {role} must be a tensor or a tuple of tensors, but got {type(given).__name__}.")
    return tensors


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


class _Evaluation:
    """One call of the user's function, on handles of its own that the tape follows."""

    def __init__(self, name: str, func: Function, inputs: Any, create_graph: bool, strict: bool) -> None:
        self.name, self.strict = name, strict
        # Inside a transform it needs a tape deeper than that one's, which must see all that it computes.
        self.level = Tracking() if any(not level.joins_outer_tape for level in state.transforms) else None
        self.create_graph = create_graph or self.level is not None
        with enable_grad():
            self.inputs = list(map(self._followed, _as_tuple(name, "the inputs", inputs)))
            self.returned = func(*self.inputs)
        self.outputs = _as_tuple(name, "the function's result", self.returned)

    def _followed(self, x: Tensor) -> Tensor:
        if self.level is not None:
            return self.level.leaf(x)
        return x.view(x.shape) if self.create_graph and x.requires_grad else x.detach().requires_grad_()

    def vectors(self, v: Any, like: Sequence[Tensor]) -> Sequence[Tensor]:
        if v is None:
            if len(like) != 1 or like[0].numel() != 1:
                raise RuntimeError(f"{self.name}: `v` can be left out only where it would be a single number.")
            return [zeros_like(like[0]) + 1]
        vectors = _as_tuple(self.name, "`v`", v)
        if [vector.shape for vector in vectors] != [tensor.shape for tensor in like]:
            shapes = [[list(x.shape) for x in group] for group in (vectors, like)]
            raise RuntimeError(f"{self.name}: `v` has shapes {shapes[0]}, but must have {shapes[1]}.")
        return vectors

    def pull_back(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        create_graph: bool,
        batch: tuple[int, ...] = (),
    ) -> list[Tensor]:
        """`grad`, with zeros for what is independent."""
        pairs = [(y, seed) for y, seed in zip(outputs, seeds) if y.requires_grad]
        found: Sequence[Any] = [None] * len(inputs)
        if pairs:
            ys, weights = zip(*pairs)
            found = grad(ys, inputs, weights, True, create_graph, allow_unused=True, is_grads_batched=bool(batch))
        if self.strict and (len(pairs) < len(outputs) or any(g is None for g in found)):
            raise RuntimeError(f"{self.name}: a result is independent of an input. Pass strict=False to get zeros.")
        if self.strict and create_graph and not all(g.requires_grad for g in found):
            raise RuntimeError(f"{self.name}: a derivative is independent of the inputs. Pass strict=False.")
        return [x.new_zeros((*batch, *x.shape)) if g is None else g for x, g in zip(inputs, found)]

    def gradient(self) -> list[Tensor]:
        """Of a scalar function, with its graph."""
        if not isinstance(self.returned, Tensor) or self.returned.numel() != 1:
            raise RuntimeError(f"{self.name}: the function must return one tensor of one element. Use `jacobian`.")
        return self.pull_back(self.outputs, self.inputs, self.vectors(None, self.outputs), create_graph=True)

    def push_forward(self, outputs: Sequence[Tensor], v: Any) -> list[Tensor]:
        """By differentiating a backward pass, which is linear in its seeds. So no op needs a forward rule."""
        probes = [self._followed(zeros_like(y)) for y in outputs]
        pulled = self.pull_back(outputs, self.inputs, probes, create_graph=True)
        return self.pull_back(pulled, probes, self.vectors(v, self.inputs), self.create_graph)

    def finished(self, result: Any) -> Any:
        if self.level is not None:
            return trees.map_leaves(self.level.unwrap, result)
        return result if self.create_graph else trees.map_leaves(Tensor.detach, result)


def vjp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian.

    >>> vjp(flow.square, flow.tensor([3.0]))
    (tensor([9.]), tensor([6.]))
    """
    call = _Evaluation("vjp", func, inputs, create_graph, strict)
    found = call.pull_back(call.outputs, call.inputs, call.vectors(v, call.outputs), call.create_graph)
    return call.finished((call.returned, _like(inputs, found)))


def jvp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`. `func.jvp` is faster.

    >>> jvp(flow.square, flow.tensor([3.0]))
    (tensor([9.]), tensor([6.]))
    """
    call = _Evaluation("jvp", func, inputs, create_graph, strict)
    return call.finished((call.returned, _like(call.returned, call.push_forward(call.outputs, v))))


def vhp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and `v` times its Hessian.

    >>> vhp(lambda x: x**3, flow.tensor([2.0]))
    (tensor([8.]), tensor([12.]))
    """
    call = _Evaluation("vhp", func, inputs, create_graph, strict)
    found = call.pull_back(call.gradient(), call.inputs, call.vectors(v, call.inputs), call.create_graph)
    return call.finished((call.returned, _like(inputs, found)))


def hvp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar `func(*inputs)`, and its Hessian times `v`. Where that is symmetric, `vhp` is the same and faster.

    >>> hvp(lambda x: x**3, flow.tensor([2.0]))
    (tensor([8.]), tensor([12.]))
    """
    call = _Evaluation("hvp", func, inputs, create_graph, strict)
    return call.finished((call.returned, _like(inputs, call.push_forward(call.gradient(), v))))


def _rows_one_by_one(call: _Evaluation, output: Tensor) -> list[Tensor]:
    flat = output.reshape(-1)
    rows = [call.pull_back([y], call.inputs, call.vectors(None, [y]), call.create_graph) for y in flat]
    if not rows:
        return [x.new_zeros(output.shape + x.shape) for x in call.inputs]
    stacks = [concatenate(*(g.unsqueeze(0) for g in grads), attributes=(-1 - grads[0].ndim,)) for grads in zip(*rows)]
    return [stack.view(output.shape + stack.shape[1:]) for stack in stacks]


def _jacobian(
    name: str, func: Function, inputs: Any, create_graph: bool, strict: bool, vectorize: bool, strategy: str
) -> Any:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"{name}: the strategy must be 'reverse-mode' or 'forward-mode', but got {strategy!r}.")
    if strict and vectorize:
        raise RuntimeError(f"{name}: strict=True cannot be combined with vectorize=True. Leave one out.")
    if strategy == "forward-mode":
        if not vectorize:
            raise NotImplementedError(f"{name}: forward mode is always one batched pass. Pass vectorize=True.")
        tensors = _as_tuple(name, "the inputs", inputs)
        with set_grad_enabled(create_graph or (state.grad_enabled and bool(state.transforms))):
            return jacfwd(func, _like(inputs, range(len(tensors))))(*tensors)
    call = _Evaluation(name, func, inputs, create_graph, strict)
    check_real(name, call.outputs)
    with enable_grad():
        if vectorize:
            seeds = basis_of(name, call.outputs)
            batches = call.pull_back(call.outputs, call.inputs, seeds, call.create_graph, batch=(len(seeds[0]),))
            by_output: Any = zip(*(blocks_of(batch, 0, call.outputs) for batch in batches))
        else:
            by_output = (_rows_one_by_one(call, output) for output in call.outputs)
        return call.finished(_like(call.returned, [_like(inputs, blocks) for blocks in by_output]))


def jacobian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian of each result by each input: from one batched pass with `vectorize`, or else row by row.

    >>> jacobian(flow.square, flow.tensor([1.0, 2.0]), vectorize=True)
    tensor([[2., 0.],
            [0., 4.]])
    """
    return _jacobian("jacobian", func, inputs, create_graph, strict, vectorize, strategy)


def hessian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The Hessian of a scalar function, for each pair of inputs.

    >>> hessian(lambda x: x[0] * x[1] ** 2, flow.tensor([1.0, 3.0]))
    tensor([[0., 6.],
            [6., 2.]])
    """

    def gradient(*tensors: Tensor) -> Any:
        call = _Evaluation("hessian", func, tensors, True, strict)
        return call.finished(_like(inputs, call.gradient()))

    def gradient_by_transform(*tensors: Tensor) -> Any:
        return gradient_of(lambda *given: func(*given).reshape(()), _like(inputs, range(len(tensors))))(*tensors)

    inner = gradient_by_transform if outer_jacobian_strategy == "forward-mode" else gradient
    return _jacobian("hessian", inner, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


publish(globals())
