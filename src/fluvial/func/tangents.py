"""Forward mode: the level whose tensors carry a tangent.

No primitive has a forward rule of its own. A pointwise op's Jacobian is diagonal, so its reverse rule serves. A
linear op is its own derivative. For any other, the reverse rule is linear in the gradient, and the tape transposes it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from fluvial.autograd.modes import enable_grad
from fluvial.autograd.rules import Rules, rules_for
from fluvial.core.dispatch import refresh, replay
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.tensor import Tensor, operand
from fluvial.func.tracking import Tracking, Transparent, results_of
from fluvial.ir import dtypes
from fluvial.primitives import views
from fluvial.primitives.creation import blank_like, copy_of, full_like, order_of, zeros_like
from fluvial.primitives.mutation import write
from fluvial.primitives.pointwise import Elementwise

Tangents = Sequence[Tensor | None]


class Dual(Transparent):
    """A tangent is an attribute of the inner handle, which is this level's own. It is replaced, never written to."""

    views_may_copy = True
    can_be_staged = False

    def __init__(self, joins_outer_tape: bool = False) -> None:
        super().__init__()
        self.joins_outer_tape = joins_outer_tape

    def paired(self, primal: Tensor, tangent: Tensor | None) -> Tensor:
        """The dual tensor. Nothing else may hold the handle `primal`."""
        primal._tangent = tangent
        return self.wrap(primal)

    def tangent_of(self, tensor: Tensor) -> Tensor | None:
        return tensor._inner._tangent if refresh(tensor)._level is self else None

    def apply(self, call: Call, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        primals = list(map(self.unwrap, operands))
        if not self.is_open:
            return results_of(call, primals)
        if call.primitive.decompose is not None:
            return call.primitive.decompose(*operands, **call.named)
        results = results_of(call, primals)
        tangents = _push_forward(call, primals, results, list(map(self.tangent_of, operands)))
        return list(map(self.paired, results, tangents))

    def write(self, destination: Tensor, source: Tensor) -> None:
        write(destination._inner, self.unwrap(source))
        view = destination._view
        base, steps = (destination, ()) if view is None else (view.base, view.steps)
        old, new = self.tangent_of(base), self.tangent_of(source)
        if not self.is_open or (old is None and new is None) or not dtypes.is_inexact(base.dtype):
            return
        if any(not primitive.is_differentiable for primitive, _, _ in steps):  # a detached alias has no tangent
            return
        # Adding a zero that is like the new tangent makes the copy batched if that is.
        zero = full_like(
            blank_like(base._inner if new is None else new, attributes=((),)), operand(0), attributes=(base.dtype, None)
        )
        updated = copy_of((zeros_like(base._inner) if old is None else old) + zero, order=order_of(base._meta))
        write(replay(steps, updated), zero if new is None else new)
        base._inner._tangent = updated


def _push_forward(call: Call, primals: Sequence[Tensor], results: Sequence[Tensor], tangents: Tangents) -> Tangents:
    primitive = call.primitive
    rules = rules_for(call, sum(1 << number for number, tangent in enumerate(tangents) if tangent is not None))
    if not rules.makes_node:
        return [None] * len(results)
    given: dict[int, Tensor] = {number: tangents[number] for number in rules.differentiable}  # type: ignore[misc]
    saved = [primals[number] for number in rules.saved_operands] + [results[number] for number in rules.saved_results]
    is_real = not any(meta.dtype.is_complex for meta in call.operands)
    if isinstance(primitive, Elementwise) and (is_real or primitive.is_holomorphic):
        return [_fitted(functools.reduce(operator.add, rules.each(given, saved)), call.result, given)]
    groups = primitive.linear_groups(call)
    if set().union(*groups) >= given.keys():
        return _through_linear(call, groups, primals, given)
    return _by_transposing(rules, saved, results, given)


def _fitted(tangent: Tensor, meta: Meta, given: dict[int, Tensor]) -> Tensor:
    """With the result's shape, dtype and device, and like the result on memory of its own."""
    if tangent.device != meta.device:  # that of a scalar on the CPU
        tangent = tangent.to(meta.device)
    is_own = all(tangent._storage is not other._storage for other in given.values())
    if is_own and (tangent.shape, tangent.dtype) == (meta.shape, meta.dtype):
        return tangent
    return copy_of(tangent.expand(meta.shape), meta.dtype, order_of(meta))


def _through_linear(
    call: Call, groups: list[set[int]], primals: Sequence[Tensor], given: dict[int, Tensor]
) -> Tangents:
    if call.primitive is views.reshape:  # the tangent's strides may not allow the view
        return [given[0].reshape(call.result.shape)]
    terms = []
    for group in groups:
        # An operand in several groups, such as a bias, counts in the first that is needed anyway.
        shared = set.intersection(*groups) if len(groups) > 1 else set()
        if given.keys() & (group - shared) or (given and group is groups[-1]):
            operands = [
                x if number not in group else given.pop(number) if number in given else zeros_like(x)
                for number, x in enumerate(primals)
            ]
            terms.append(results_of(call, operands))
    return [functools.reduce(operator.add, parts) for parts in zip(*terms)]


def _by_transposing(
    rules: Rules, saved: Sequence[Tensor], results: Sequence[Tensor], given: dict[int, Tensor]
) -> Tangents:
    with Tracking().opened() as level, enable_grad():
        probes = {number: level.leaf(zeros_like(results[number])) for number in rules.tracked_results}
        grads = rules.evaluate(probes if rules.has_several_results else probes[0], saved, needs=-1)
    found = level.pull_back(grads, list(given.values()), list(probes.values()), retain_graph=False)  # type: ignore[arg-type]
    by_result = dict(zip(probes, found))
    return [by_result.get(number) for number in range(len(results))]
