"""Derivatives as transforms of functions. They nest in any order, with each other and with `vmap` and `compile`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fluvial.autograd.modes import enable_grad, set_grad_enabled
from fluvial.core import trees
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, operand
from fluvial.func.batching import vmap
from fluvial.func.tangents import Dual
from fluvial.func.tracking import Tracking, Transparent
from fluvial.ir import dtypes
from fluvial.primitives.creation import blank_like, flat_indices, full_like, indices_along, zeros_like

Argnums: TypeAlias = int | tuple[int, ...]
Function: TypeAlias = Callable[..., Any]


def _differentiable(name: str, role: str, tree: Any) -> tuple[list[Tensor], trees.Structure]:
    leaves, structure = trees.flatten(tree)
    if not leaves:
        raise RuntimeError(f"{name}: expected at least one tensor in {role}, but got {tree!r}.")
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or not dtypes.is_inexact(leaf.dtype):
            found = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise RuntimeError(f"{name}: {role} must be floating-point or complex tensors, but one is {found}.")
    return leaves, structure


def _matching(name: str, role: str, tree: Any, like: Sequence[Tensor], structure: trees.Structure) -> list[Tensor]:
    leaves, found = trees.flatten(tree)
    if found != structure:
        raise RuntimeError(f"{name}: the {role} must be nested exactly like the tensors that they belong to.")
    for leaf, tensor in zip(leaves, like):
        if not isinstance(leaf, Tensor) or leaf.shape != tensor.shape:
            given = leaf._meta if isinstance(leaf, Tensor) else type(leaf).__name__
            raise RuntimeError(f"{name}: one of the {role} is {given}, but belongs to {tensor._meta}. They must match.")
    return [leaf.to(tensor.dtype) for leaf, tensor in zip(leaves, like)]


def _with_aux(name: str, returned: Any, has_aux: bool, level: Transparent) -> tuple[Any, tuple[Any, ...]]:
    """The output, and what to append to the transform's own results."""
    if not has_aux:
        return returned, ()
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(f"{name}: with has_aux=True, the function must return a tuple (output, aux).")
    return returned[0], (trees.map_leaves(level.unwrap, returned[1]),)


def _of_arguments(
    name: str, func: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any
) -> tuple[Function, Any]:
    """`func` as a function of one argument, the chosen one or a tuple of the chosen ones; and that argument."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(type(number) is int and -len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(f"{name}: argnums must name some of the {len(args)} positional arguments, but is {argnums}.")
    places = [number % len(args) for number in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"{name}: argnums names an argument twice: {argnums}.")

    def of_chosen(chosen: Any) -> Any:
        replaced = dict(zip(places, chosen if isinstance(argnums, tuple) else (chosen,)))
        return func(*(replaced.get(place, arg) for place, arg in enumerate(args)), **kwargs)

    return of_chosen, tuple(args[place] for place in places) if isinstance(argnums, tuple) else args[argnums]


def _vjp(name: str, func: Function, primals: tuple[Any, ...], has_aux: bool) -> tuple[Any, ...]:
    inputs, input_structure = _differentiable(name, "the inputs", primals)
    with Tracking().opened() as level:
        leaves = [level.leaf(x) for x in inputs]
        with enable_grad():
            output, aux = _with_aux(name, func(*trees.unflatten(input_structure, leaves)), has_aux, level)
        outputs, structure = _differentiable(name, "the outputs", output)
        values = [level.unwrap(y) for y in outputs]

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        seeds = _matching(name, "cotangents", cotangents, outputs, structure)
        with set_grad_enabled(state.grad_enabled if create_graph is None else create_graph):
            return trees.unflatten(input_structure, level.pull_back(outputs, seeds, leaves, retain_graph))

    return trees.unflatten(structure, values), pull_back, *aux


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from cotangents of that to the gradients of `primals`.

    >>> y, pull_back = vjp(flow.square, flow.tensor([3.0]))
    >>> y, pull_back(flow.ones(1))
    (tensor([9.]), (tensor([6.]),))
    """
    return _vjp("vjp", func, primals, has_aux)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of the scalar `func`, and its value.

    >>> grad_and_value(flow.square)(flow.tensor(3.0))
    (tensor(6.), tensor(9.))
    """

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        of_chosen, chosen = _of_arguments("grad", func, argnums, args, kwargs)
        value, pull_back, *aux = _vjp("grad", of_chosen, (chosen,), has_aux)
        if not isinstance(value, Tensor) or value.ndim or value.dtype.is_complex:
            found = value._meta if isinstance(value, Tensor) else type(value).__name__
            raise RuntimeError(f"grad: the function must return a real 0-d tensor, but returned {found}. Use `jacrev`.")
        (gradient,) = pull_back(full_like(value, operand(1), attributes=(value.dtype, None)), retain_graph=False)
        return gradient, (value, *aux) if has_aux else value

    return differentiated


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of the scalar `func` with respect to the arguments `argnums`.

    >>> grad(grad(lambda x: x**3))(flow.tensor(2.0))
    tensor(12.)
    """
    with_value = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = with_value(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def _jvp(name: str, func: Function, primals: Any, tangents: Any, strict: bool, has_aux: bool) -> tuple[Any, ...]:
    inputs, input_structure = _differentiable(name, "the primals", primals)
    directions = _matching(name, "tangents", tangents, inputs, input_structure)
    with Dual().opened() as level:
        duals = [level.paired(x.view(x.shape), direction) for x, direction in zip(inputs, directions)]
        output, aux = _with_aux(name, func(*trees.unflatten(input_structure, duals)), has_aux, level)
        outputs, structure = trees.flatten(output)
        if not outputs or not all(isinstance(y, Tensor) for y in outputs):
            raise RuntimeError(f"{name}: the function must return tensors, but returned {output!r}.")
        found, values = [level.tangent_of(y) for y in outputs], [level.unwrap(y) for y in outputs]
    if strict and any(tangent is None for tangent in found):
        raise RuntimeError(f"{name}: an output is independent of the inputs. Pass strict=False to get zeros for it.")
    pushed = [zeros_like(y) if tangent is None else tangent for y, tangent in zip(values, found)]
    return trees.unflatten(structure, values), trees.unflatten(structure, pushed), *aux


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative along `tangents`, by forward mode.

    >>> jvp(flow.square, (flow.tensor([3.0]),), (flow.ones(1),))
    (tensor([9.]), tensor([6.]))
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: `primals` must be a tuple of arguments, but is {type(primals).__name__}.")
    return _jvp("jvp", func, primals, tangents, strict, has_aux)


def check_real(name: str, tensors: Sequence[Tensor]) -> None:
    if any(tensor.dtype.is_complex for tensor in tensors):
        raise RuntimeError(f"{name}: complex tensors are not supported. Split them into real and imaginary parts.")


def basis_of(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The rows of the identity over all the elements of `tensors`, as a batch for each of them."""
    check_real(name, tensors)
    starts = list(itertools.accumulate((tensor.numel() for tensor in tensors), initial=0))
    grids = [blank_like(tensor, attributes=((starts[-1], *tensor.shape),)) for tensor in tensors]
    return [
        (flat_indices(grid) - indices_along(grid, 0) * (tensor.numel() + 1) == -start).to(tensor.dtype)
        for grid, tensor, start in zip(grids, tensors, starts)
    ]


def blocks_of(batch: Tensor, dim: int, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Cut the dimension that ran over a `basis_of` back into the shapes of its tensors."""
    parts = batch.split([tensor.numel() for tensor in tensors], dim)
    return [
        part.reshape((*tensor.shape, *part.shape[1:]) if dim == 0 else (*part.shape[:-1], *tensor.shape))
        for part, tensor in zip(parts, tensors)
    ]


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """A function that gives the Jacobian of `func`, from one batched backward pass, or one for each `chunk_size` rows.

    >>> jacrev(flow.square)(flow.tensor([1.0, 2.0]))
    tensor([[2., 0.],
            [0., 4.]])
    """

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = _of_arguments("jacrev", func, argnums, args, kwargs)
        output, pull_back, *aux = _vjp("jacrev", of_chosen, (chosen,), has_aux)
        outputs, structure = trees.flatten(output)
        check_real("jacrev", trees.flatten(chosen)[0])
        (rows,) = vmap(pull_back, chunk_size=chunk_size)(trees.unflatten(structure, basis_of("jacrev", outputs)))
        by_input, input_structure = trees.flatten(rows)
        by_output = zip(*(blocks_of(batch, 0, outputs) for batch in by_input))
        jacobian = trees.unflatten(structure, [trees.unflatten(input_structure, blocks) for blocks in by_output])
        return (jacobian, *aux) if has_aux else jacobian

    return differentiated


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """A function that gives the Jacobian of `func`, from one batched forward pass. It suits few inputs.

    >>> jacfwd(flow.square)(flow.tensor([1.0, 2.0]))
    tensor([[2., 0.],
            [0., 4.]])
    """

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = _of_arguments("jacfwd", func, argnums, args, kwargs)
        inputs, input_structure = _differentiable("jacfwd", "the inputs", chosen)

        def push_forward(direction: Any) -> tuple[Any, ...]:
            return _jvp("jacfwd", of_chosen, (chosen,), (direction,), False, has_aux)[1:]

        basis = trees.unflatten(input_structure, basis_of("jacfwd", inputs))
        columns, *aux = vmap(push_forward, out_dims=(-1, None)[: 1 + has_aux], randomness=randomness)(basis)
        jacobian = trees.map_leaves(
            lambda batch: trees.unflatten(input_structure, blocks_of(batch, -1, inputs)), columns
        )
        return (jacobian, *aux) if has_aux else jacobian

    return differentiated


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the Hessian of `func`, by forward mode over reverse mode.

    >>> hessian(lambda x: x[0] * x[1] ** 2)(flow.tensor([1.0, 3.0]))
    tensor([[0., 6.],
            [6., 2.]])
    """
    return jacfwd(jacrev(func, argnums), argnums)
