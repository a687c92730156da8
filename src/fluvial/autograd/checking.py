"""Checks derivatives against finite differences."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fluvial.autograd.gradients import grad
from fluvial.autograd.modes import enable_grad
from fluvial.core.host import read, share_array
from fluvial.core.level import constant_beside
from fluvial.core.tensor import Tensor
from fluvial.func.batching import vmap
from fluvial.func.transforms import jvp, vjp
from fluvial.ir import dtypes


class GradcheckError(RuntimeError):
    """A derivative differs from its finite-difference estimate."""


def _as_reals(tensors: Sequence[Tensor], batch: tuple[int, ...] = ()) -> np.ndarray:
    """All the numbers in `tensors` as one vector, or a batch of them. A complex number counts as two."""
    wide = [read(x).astype(np.complex128 if x.dtype.is_complex else np.float64, order="C") for x in tensors]
    flat = [array.reshape(*batch, x.shape[len(batch) :].numel()).view(np.float64) for array, x in zip(wide, tensors)]
    return np.concatenate(flat, axis=-1)


def _from_reals(vectors: np.ndarray, like: Sequence[Tensor]) -> tuple[Tensor, ...]:
    tensors, start = [], 0
    for x in like:
        part = np.ascontiguousarray(vectors[..., start : (start := start + x.numel() * (1 + x.dtype.is_complex))])
        array = (part.view(np.complex128) if x.dtype.is_complex else part).reshape((*vectors.shape[:-1], *x.shape))
        tensors.append(constant_beside(share_array(array), x).to(x.dtype))
    return tuple(tensors)


def _directions(tensors: Sequence[Tensor], rng: np.random.Generator | None) -> np.ndarray:
    size = len(_as_reals(tensors)) if tensors else 0
    return np.eye(size) if rng is None else rng.standard_normal((1, size)) / max(size, 1) ** 0.5


class _Problem:
    """A function as a map between real vectors. Its Jacobian is probed along rows of `left` and `right`."""

    def __init__(self, func: Callable[..., Any], arguments: Sequence[Any], sampled: bool) -> None:
        self.func, self.arguments = func, arguments
        self.inputs = list({id(x): x for x in arguments if isinstance(x, Tensor) and x.requires_grad}.values())
        if not self.inputs:
            raise ValueError("gradcheck: expected an input that requires grad. Call `requires_grad_()` on one.")
        if any(dtypes.real_part(x.dtype) is not dtypes.float64 for x in self.inputs):
            warnings.warn("gradcheck: an input is not float64 or complex128, so the check may fail.", stacklevel=3)
        self.outputs = self.evaluate(*self.inputs)
        rng = np.random.default_rng(0) if sampled else None
        self.left, self.right = (_directions(group, rng) for group in (self.outputs, self.inputs))

    def evaluate(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        replaced = dict(zip(map(id, self.inputs), inputs))
        returned = self.func(*(replaced.get(id(argument), argument) for argument in self.arguments))
        outputs = returned if isinstance(returned, tuple | list) else (returned,)
        return tuple(y for y in outputs if isinstance(y, Tensor) and dtypes.is_inexact(y.dtype))

    def numerical(self, eps: float) -> np.ndarray:
        # The inputs themselves are nudged, since the function may reach them through a closure too.
        start, versions = _as_reals(self.inputs), [x._storage.version for x in self.inputs]

        def move_to(point: np.ndarray) -> None:
            for x, value in zip(self.inputs, _from_reals(point, self.inputs)):
                x.detach().copy_(value)

        def value_at(point: np.ndarray) -> np.ndarray:
            move_to(point)
            return _as_reals(self.evaluate(*self.inputs))

        try:
            columns = [(value_at(start + eps * u) - value_at(start - eps * u)) / (2 * eps) for u in self.right]
        finally:
            move_to(start)
            for x, version in zip(self.inputs, versions):  # they are as they were, so graphs that saved them hold
                x._storage.version = version
        return self.left @ np.transpose(columns)

    def by_reverse_mode(self, batched: bool) -> np.ndarray:
        outputs = self.evaluate(*self.inputs)
        tracked = [number for number, y in enumerate(outputs) if y.requires_grad]

        def pull_back(rows: np.ndarray) -> np.ndarray:
            seeds, batch = _from_reals(rows, outputs), rows.shape[:-1]
            found: Sequence[Any] = [None] * len(self.inputs)
            if tracked:
                ys, weights = zip(*((outputs[number], seeds[number]) for number in tracked))
                found = grad(ys, self.inputs, weights, True, allow_unused=True, is_grads_batched=batched)
            grads = [x.new_zeros((*batch, *x.shape)) if g is None else g for x, g in zip(self.inputs, found)]
            return _as_reals(grads, batch)

        return (pull_back(self.left) if batched else np.array([pull_back(row) for row in self.left])) @ self.right.T

    def by_forward_mode(self, batched: bool) -> np.ndarray:
        def push_forward(*tangents: Tensor) -> Any:
            return jvp(self.evaluate, tuple(self.inputs), tangents)[1]

        if batched:
            columns = _as_reals(vmap(push_forward)(*_from_reals(self.right, self.inputs)), (len(self.right),))
        else:
            columns = np.array([_as_reals(push_forward(*_from_reals(u, self.inputs))) for u in self.right])
        return self.left @ columns.T


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,  # always holds: a node whose gradients are all missing is not run
    check_grad_dtypes: bool = False,  # always holds: the engine converts each gradient to its input's dtype
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,  # concerns sparse tensors alone
) -> bool:
    """Whether the derivatives of `func`, by those of `inputs` that require grad, match central differences.

    `fast_mode` checks the Jacobian between two random vectors, instead of each of its elements.

    >>> gradcheck(flow.tanh, flow.randn(3, dtype=flow.float64, requires_grad=True), check_forward_ad=True)
    True
    """
    if not (check_forward_ad or check_backward_ad):
        raise ValueError("gradcheck: there is nothing to check. Set check_forward_ad or check_backward_ad.")

    def estimates(problem: _Problem) -> Iterator[tuple[str, np.ndarray, np.ndarray, float, float]]:
        numerical = problem.numerical(eps)
        if check_backward_ad:
            analytical = problem.by_reverse_mode(False)
            yield "reverse mode and finite differences", analytical, numerical, rtol, atol
            yield "two runs of reverse mode", problem.by_reverse_mode(False), analytical, 0, nondet_tol
        if check_batched_grad:
            yield "batched reverse mode and finite differences", problem.by_reverse_mode(True), numerical, rtol, atol
        if check_forward_ad:
            yield "forward mode and finite differences", problem.by_forward_mode(False), numerical, rtol, atol
        if check_batched_forward_grad:
            yield "batched forward mode and finite differences", problem.by_forward_mode(True), numerical, rtol, atol

    with enable_grad():
        problem = _Problem(func, inputs if isinstance(inputs, tuple | list) else (inputs,), fast_mode)
        for what, got, want, relative, absolute in estimates(problem) if problem.left.size * problem.right.size else ():
            differs = ~np.isclose(got, want, relative, absolute)
            if differs.any() and raise_exception:
                row, column = np.argwhere(differs)[0]
                raise GradcheckError(
                    f"Jacobian mismatch between {what}, first for output element {row} and input element {column},"
                    f" counting through all tensors:\n{got}\nand\n{want}"
                )
            if differs.any():
                return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of the gradients of `func`, by its inputs and by `grad_outputs`, which are random if left out.

    >>> gradgradcheck(flow.tanh, flow.randn(3, dtype=flow.float64, requires_grad=True), check_fwd_over_rev=True)
    True
    """
    with enable_grad():
        problem = _Problem(func, inputs if isinstance(inputs, tuple | list) else (inputs,), sampled=True)
    if grad_outputs is None:
        seeds = _from_reals(np.random.default_rng(0).uniform(-1, 1, (problem.left.shape[1],)), problem.outputs)
        if gen_non_contig_grad_outputs:
            seeds = tuple(seed.unsqueeze(-1).expand(*seed.shape, 2).contiguous()[..., 0] for seed in seeds)
        grad_outputs = tuple(seed.detach().requires_grad_() for seed in seeds)
    count = len(problem.inputs)

    def gradients(*tensors: Tensor) -> Any:
        return vjp(problem.evaluate, *tensors[:count])[1](tensors[count:])

    def gradients_on_the_tape(*tensors: Tensor) -> Any:
        pairs = [pair for pair in zip(problem.evaluate(*tensors[:count]), tensors[count:]) if pair[0].requires_grad]
        if not pairs:
            return ()
        ys, weights = zip(*pairs)
        return grad(ys, tensors[:count], weights, create_graph=True, materialize_grads=True)

    if not (check_fwd_over_rev or check_rev_over_rev):
        raise ValueError("gradgradcheck: there is nothing to check. Set check_fwd_over_rev or check_rev_over_rev.")
    arguments = (*problem.inputs, *(grad_outputs if isinstance(grad_outputs, tuple | list) else (grad_outputs,)))
    check = functools.partial(
        gradcheck, inputs=arguments, eps=eps, atol=atol, rtol=rtol, raise_exception=raise_exception,
        nondet_tol=nondet_tol, check_undefined_grad=check_undefined_grad, check_grad_dtypes=check_grad_dtypes,
        check_batched_grad=check_batched_grad, fast_mode=fast_mode, masked=masked,
    )  # fmt: skip
    return (not check_rev_over_rev or check(gradients_on_the_tape)) and (
        not check_fwd_over_rev or check(gradients, check_forward_ad=True, check_backward_ad=False)
    )
