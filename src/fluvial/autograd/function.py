"""Ops whose derivatives the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fluvial.autograd.modes import no_grad
from fluvial.autograd.opaque import Numbered, Opaque, run_opaque
from fluvial.core import trees
from fluvial.core.level import deeper
from fluvial.core.meta import Meta
from fluvial.core.namespaces import publish
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, operand
from fluvial.func.batching import Batching, dims_for
from fluvial.ir import dtypes
from fluvial.primitives.creation import CONTIGUOUS, blank_like, full_like
from fluvial.primitives.mutation import is_tracked, write
from fluvial.primitives.reductions import sum_to

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionCtx:
    """What a `Function` passes from its forward to its derivatives. It takes any other attribute too."""

    __slots__ = (
        "__dict__",
        "_dirty",
        "_for_backward",
        "_for_forward",
        "_materializes",
        "_untracked",
        "_visible",
        "needs_input_grad",
    )

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._for_backward: Sequence[Any] = ()
        self._for_forward: Sequence[Any] = ()
        self._dirty: Sequence[Tensor] = ()
        self._untracked: Sequence[Tensor] = ()
        self._visible: tuple[Tensor | None, ...] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which finds them in `saved_tensors`."""
        self._for_backward = _only_tensors("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`, which finds them in `saved_tensors`."""
        self._for_forward = _only_tensors("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` wrote to. It must return them too."""
        self._dirty = _only_tensors("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that have no gradient."""
        self._untracked = _only_tensors("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """Whether a missing gradient or tangent arrives as zeros, which is the default, or as None."""
        self._materializes = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What was given to `save_for_backward`, or in `jvp`, to `save_for_forward`."""
        return self._visible


def _only_tensors(function: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
    for number, value in enumerate(values):
        if value is not None and not isinstance(value, Tensor):
            kind = type(value).__name__
            raise TypeError(f"{function}: argument {number} is {kind}, not a tensor. Make it an attribute of `ctx`.")
    return values


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


def _undefined(*args: Any, **kwargs: Any) -> Any:
    """A subclass defines it, as a static method. `backward` turns the outputs' gradients into the inputs'."""
    raise NotImplementedError("A subclass of Function defines its own `forward` and `backward`.")


class Function:
    """Subclass it with static methods `forward` and `backward`, and call `apply`.

    `forward` takes `ctx` first, unless there is a `setup_context(ctx, inputs, output)`. Add `jvp` for forward mode.
    Either style works under every transform, where `vmap` maps the methods unless there is a `vmap` method.

    >>> class Cube(Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x**3
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         return 3 * ctx.saved_tensors[0] ** 2 * grad
    >>> flow.func.grad(flow.func.grad(Cube.apply))(flow.tensor(2.0))
    tensor(12.)
    """

    forward: Callable[..., Any] = staticmethod(_undefined)
    setup_context: Callable[..., Any]
    backward: Callable[..., Any] = staticmethod(_undefined)
    jvp: Callable[..., Any]
    vmap: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, as one node of the tape whose derivative is `backward`."""
        if hasattr(cls, "setup_context"):
            bound = inspect.signature(_method(cls, "forward")).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{cls.__name__}.apply: pass {', '.join(kwargs)} by position.")
        return _Call(cls, args).run([arg for arg in args if isinstance(arg, Tensor)])


def _method(cls: type[Function], *names: str) -> Callable[..., Any]:
    for name in names:
        if getattr(cls, name, _undefined) is not _undefined:
            return getattr(cls, name)
    raise NotImplementedError(f"{cls.__name__} has no `{names[0]}`. Define it as a static method.")


class _Slot(NamedTuple):
    """Stands for a tensor in a call's arguments or results."""

    number: int
    meta: Meta


class _Call(Opaque):
    """One call of a `Function`. The tape saves its tensors, each level's own."""

    def __init__(self, cls: type[Function], args: Sequence[Any]) -> None:
        self.cls, self.name = cls, cls.__name__
        self.args, self.inputs = _slots(args, 0)
        self.held: Numbered = {}  # under negative numbers
        self.ctx = FunctionCtx(tuple(state.grad_enabled and isinstance(x, Tensor) and is_tracked(x) for x in args))

    def run(self, inputs: list[Tensor]) -> Any:
        tensors = [*inputs, *run_opaque(self, inputs)]
        for output, written in self.dirty.items():
            tensors[output] = write(inputs[written], tensors[output], derived=True)
        results = _filled(self.results, dict(enumerate(tensors)))
        return tuple(results) if self.returns_tuple else results[0]

    def forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        ctx, returned = self.ctx, self._run_forward(_filled(self.args, dict(enumerate(inputs))))
        self.returns_tuple = isinstance(returned, tuple)
        values = returned if self.returns_tuple else (returned,)
        self.results, _ = _slots(values, self.inputs)
        tensors = [*inputs, *(value for value in values if isinstance(value, Tensor))]
        outputs = range(self.inputs, len(tensors))
        numbers = {id(tensor): number for number, tensor in enumerate(tensors)}

        def number_of(tensor: Tensor | None) -> int | None:
            # Any other tensor that is kept becomes a hidden output, so that levels treat it like the rest, unless it
            # has a history of its own to keep.
            if tensor is not None and id(tensor) not in numbers:
                if is_tracked(tensor) and not isinstance(tensor._level, Batching):
                    numbers[id(tensor)] = ~len(self.held)
                    self.held[~len(self.held)] = tensor
                else:
                    numbers[id(tensor)] = len(tensors)
                    tensors.append(tensor)
            return None if tensor is None else numbers[id(tensor)]

        self.dirty = {numbers[id(x)]: n for n, x in enumerate(inputs) if any(x is dirty for dirty in ctx._dirty)}
        if len(self.dirty) != len(ctx._dirty) or not self.dirty.keys() <= set(outputs):
            raise RuntimeError(f"{self.name}: a tensor given to mark_dirty must be both an input and an output.")
        self.differentiable_outputs = [
            n
            for n in outputs
            if dtypes.is_inexact(tensors[n].dtype) and not any(tensors[n] is x for x in ctx._untracked)
        ]
        # An input that is returned as it is stays the input, where it is saved.
        numbers |= {id(x): n for n, x in enumerate(inputs) if n not in self.dirty.values()}
        self.for_backward, self.for_forward = (
            list(map(number_of, ctx._for_backward)),
            list(map(number_of, ctx._for_forward)),
        )
        # An input or output in an attribute is saved too, or higher derivatives would take it for a constant.
        self.attributes = {
            name: number_of(vars(ctx).pop(name))
            for name, x in list(vars(ctx).items())
            if isinstance(x, Tensor) and (id(x) in numbers or isinstance(x._level, Batching))
        }
        self.saved = list(
            {n: None for n in (*self.for_backward, *self.attributes.values()) if n is not None and n >= 0}
        )
        ctx._for_backward = ctx._for_forward = ctx._dirty = ctx._untracked = ()
        # An output on an input's memory is copied, or a later write to it would change the input behind the tape.
        shared = {id(x._storage) for x in inputs}
        return [y.clone() if n in outputs and id(y._storage) in shared else y.detach() for n, y in enumerate(tensors)][
            self.inputs :
        ]

    def _run_forward(self, args: list[Any]) -> Any:
        cls = self.cls
        if not hasattr(cls, "setup_context"):
            return _method(cls, "forward")(self.ctx, *args)
        level = functools.reduce(deeper, [arg._level for arg in args if isinstance(arg, Tensor)], None)
        if isinstance(level, Batching) and hasattr(cls, "vmap"):
            dims = tuple(0 if isinstance(arg, Tensor) and arg._level is level else None for arg in args)
            batches = [arg if dim is None else arg._inner for arg, dim in zip(args, dims)]
            output, out_dims = cls.vmap(VmapInfo(level.size, level.randomness), dims, *batches)
            leaves, structure = trees.flatten(output)
            pairs = zip(leaves, dims_for("out_dims", out_dims, output))
            output = trees.unflatten(
                structure, [y if dim is None else level.wrap(y.movedim(dim, 0)) for y, dim in pairs]
            )
        else:
            output = cls.forward(*args)
        cls.setup_context(self.ctx, tuple(args), output)
        return output

    def _run_rule(
        self, rule: Callable[..., Any], visible: list[Any], tensors: Numbered, slots: list[Any], given: Numbered
    ) -> Sequence[Any]:
        ctx, like = self.ctx, next(iter(given.values()))

        def argument(slot: Any) -> Tensor | None:
            if not isinstance(slot, _Slot) or (slot.number not in given and not ctx._materializes):
                return None
            if slot.number in given:
                return given[slot.number]
            return full_like(
                blank_like(like, attributes=(slot.meta.shape,)), operand(0), attributes=(slot.meta.dtype, CONTIGUOUS)
            )

        tensors = tensors | self.held
        ctx._visible = tuple(map(tensors.get, visible))
        vars(ctx).update({name: tensors[number] for name, number in self.attributes.items()})  # type: ignore[index]
        try:
            returned = rule(ctx, *map(argument, slots))
        finally:
            ctx._visible = ()
            for name in self.attributes:
                vars(ctx).pop(name, None)
        return returned if isinstance(returned, tuple) else (returned,)

    def backward(self, saved: Numbered, grads: Numbered) -> Numbered:
        returned = self._run_rule(_method(self.cls, "backward", "vjp"), self.for_backward, saved, self.results, grads)
        return self._checked("backward", "input", returned, self.args)

    def jvp(self, tensors: Numbered, tangents: Numbered) -> Numbered:
        returned = self._run_rule(_method(self.cls, "jvp"), self.for_forward, tensors, self.args, tangents)
        return self._checked("jvp", "output", returned, self.results)

    def _checked(self, rule: str, role: str, returned: Sequence[Any], slots: list[Any]) -> Numbered:
        if len(returned) < len(slots) or any(extra is not None for extra in returned[len(slots) :]):
            raise RuntimeError(
                f"{self.name}.{rule} returned {len(returned)} values for {len(slots)} {role}s. Give one for each."
            )
        found = {}
        for place, (value, slot) in enumerate(zip(returned, slots)):
            if value is None:
                continue
            if not isinstance(value, Tensor):
                raise TypeError(f"{self.name}.{rule} must return tensors or None, but returned {type(value).__name__}.")
            if not isinstance(slot, _Slot):
                raise RuntimeError(
                    f"{self.name}.{rule} returned a tensor for {role} {place}, which is not one. Give None."
                )
            shape = slot.meta.shape
            if value.ndim < len(shape) or any(n not in (1, own) for n, own in zip(shape[::-1], value.shape[::-1])):
                raise RuntimeError(
                    f"{self.name}.{rule} returned {value._meta} for {role} {place}, which is {slot.meta}."
                )
            if dtypes.is_inexact(slot.meta.dtype):
                found[slot.number] = sum_to(value, shape).to(slot.meta.dtype)
        return found


def _slots(values: Sequence[Any], first: int) -> tuple[list[Any], int]:
    """`values` with their tensors numbered from `first`, and the next free number."""
    slots = []
    for value in values:
        slots.append(_Slot(first, value._meta) if isinstance(value, Tensor) else value)
        first += isinstance(value, Tensor)
    return slots, first


def _filled(slots: Sequence[Any], tensors: Numbered) -> list[Any]:
    return [tensors[slot.number] if isinstance(slot, _Slot) else slot for slot in slots]


class _Undifferentiable(Function):
    """Ties its first argument to the others, and raises if a derivative passes."""

    @staticmethod
    def forward(ctx: FunctionCtx, result: Tensor, *sources: Tensor) -> Tensor:
        return result

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Tensor) -> Any:
        raise RuntimeError("trying to differentiate twice a function that was marked with @once_differentiable.")

    jvp = backward


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that the tape cannot follow, so that a second derivative is an error and not a wrong number.

    >>> class Double(Function):
    ...     forward = staticmethod(lambda ctx, x: 2 * x)
    ...     backward = staticmethod(once_differentiable(lambda ctx, grad: flow.tensor(2 * grad.numpy())))
    >>> flow.func.grad(Double.apply)(flow.tensor(1.0))
    tensor(2.)
    """

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        sources = [x for x in (*grads, *ctx.saved_tensors) if x is not None]
        if not state.grad_enabled or not any(map(is_tracked, sources)):
            return returned
        return trees.map_leaves(
            lambda x: _Undifferentiable.apply(x, *sources) if isinstance(x, Tensor) else x, returned
        )

    return guarded


publish(globals())
