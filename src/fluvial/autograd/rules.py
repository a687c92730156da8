"""Binds a primitive's derivative rules to one call: what they save, and how they are evaluated."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core.caches import PlanCache
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Primitive
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import dtypes
from fluvial.primitives.arithmetic import add, conjugate
from fluvial.primitives.creation import CONTIGUOUS, blank_like, copy_of, full_like
from fluvial.primitives.reductions import sum_to

Gradients = Sequence[Tensor | None]


@functools.cache
def _rule(primitive: Primitive, name: str) -> tuple[Callable[..., Any], tuple[str, ...]] | None:
    """A rule, and the names of what it asks for after the gradient."""
    rule = getattr(primitive, name, None)
    return None if rule is None else (rule, tuple(inspect.signature(rule).parameters)[1:])


def rules_for(call: Call, tracked: int) -> Rules:
    """`tracked` has a bit for each operand that the tape follows."""
    return call.tape_rules.get(tracked) or call.tape_rules.setdefault(tracked, Rules(call, tracked))


class Rules:
    def __init__(self, call: Call, tracked: int) -> None:
        primitive = call.primitive
        self.call = call
        self.joint = _rule(primitive, "vjp")
        names = primitive.operand_names[: len(call.operands)]
        found = [None] * len(call.operands) if self.joint else [_rule(primitive, f"vjp_{name}") for name in names]
        self.separate = {number: rule for number, rule in enumerate(found) if rule and tracked >> number & 1}
        self.differentiable = [n for n in range(len(found)) if tracked >> n & 1 and (self.joint or n in self.separate)]
        self.tracked_results = [n for n, meta in enumerate(call.results) if dtypes.is_inexact(meta.dtype)]
        self.makes_node = bool(self.differentiable and self.tracked_results)
        self.has_several_results = primitive.has_several_results

        wanted = {name for _, asked in ([self.joint] if self.joint else self.separate.values()) for name in asked}
        self.saved_operands = [number for number, name in enumerate(names) if name in wanted]
        self.saved_results = [number for number, name in enumerate(primitive.result_names) if name in wanted]
        self.saved_names = [names[n] for n in self.saved_operands]
        self.saved_names += [primitive.result_names[n] for n in self.saved_results]
        self.constants = dict.fromkeys(primitive.operand_names) | call.named | {"call": call}
        self.conjugates = primitive.is_holomorphic and any(meta.dtype.is_complex for meta in call.results)
        self.hands_on = primitive is add and all(meta is call.result for meta in call.operands if not meta.is_number)
        # A view's rule is mostly a view itself, so there is nothing to fuse.
        self.programs = PlanCache(16) if call.has_values and not primitive.is_view else None

    def evaluate(self, grad: Any, saved: Sequence[Tensor], needs: int) -> Gradients:
        """One gradient, or None, for each of `differentiable`, of which `needs` has a bit for those wanted."""
        call = self.call
        if self.has_several_results:
            grad = self._completed(grad)
        if self.conjugates:
            grad = [None if g is None else conjugate(g) for g in grad] if type(grad) is list else conjugate(grad)
        wanted = [number for place, number in enumerate(self.differentiable) if needs >> place & 1]
        if self.joint:
            rule, asked = self.joint
            values = self.constants | dict(zip(self.saved_names, saved))
            values["needs"] = [number in wanted for number in range(len(call.operands))]
            found = dict(enumerate(rule(grad, *map(values.__getitem__, asked))))
        else:
            found = dict(zip(wanted, self.each(dict.fromkeys(wanted, grad), saved)))
        return [self._fitted(found[n], call.operands[n]) if n in wanted else None for n in self.differentiable]

    def each(self, given: dict[int, Tensor], saved: Sequence[Tensor]) -> list[Tensor]:
        """Each of these operands' own rules, applied to the tensor given for it."""
        values = self.constants | dict(zip(self.saved_names, saved))
        return [self.separate[n][0](grad, *map(values.__getitem__, self.separate[n][1])) for n, grad in given.items()]

    def evaluate_flat(self, tag: Any, given: Sequence[Tensor]) -> Gradients:
        """`evaluate`, of the gradients followed by the saved tensors.

        `tag` is `needs`. For several results it goes on with the numbers of those that have a gradient.
        """
        if not self.has_several_results:
            return self.evaluate(given[0], given[1:], tag)
        needs, *present = tag
        return self.evaluate(dict(zip(present, given)), given[len(present) :], needs)

    def _completed(self, given: dict[int, Tensor]) -> list[Tensor | None]:
        grads = [given.get(number) for number in range(len(self.call.results))]
        if self.call.primitive.fills_missing_gradients:
            for number in set(self.tracked_results) - given.keys():
                meta, scalar = self.call.results[number], blank_like(next(iter(given.values())), attributes=((),))
                grads[number] = full_like(scalar, operand(0), attributes=(meta.dtype, CONTIGUOUS)).expand(meta.shape)
        return grads

    def _fitted(self, grad: Tensor, meta: Meta) -> Tensor:
        """Undo the call's broadcasting and promotion."""
        grad = sum_to(conjugate(grad) if self.conjugates else grad, meta.shape)
        if grad._meta.device is not meta.device and grad.is_cuda:  # the operand was one of the CPU's 0-d tensors
            grad = grad.to(meta.device)
        return grad if grad._meta.dtype is meta.dtype else copy_of(grad, meta.dtype)
