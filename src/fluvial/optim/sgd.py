"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.ops.arrays.reductions import widened
from fluvial.optim.optimizer import Group, Params
from fluvial.optim.replayable import ReplayableOptimizer


@fused
def _descend(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor | None,
    step: Tensor | None,
    numbers: Tensor,
    maximize: bool,
    decays: bool,
    nesterov: bool,
) -> None:
    lr, momentum, undampened, weight_decay = numbers.unbind()
    value, direction = widened(param), -widened(grad) if maximize else widened(grad)
    if decays:
        direction = direction + weight_decay * value
    if velocity is not None:
        if step is not None:  # the first gradient is taken whole
            undampened = undampened.where(step > 0, 1)
            step.add_(1)
        new_velocity = momentum * widened(velocity) + undampened * direction
        velocity.copy_(new_velocity)
        direction = direction + momentum * new_velocity if nesterov else new_velocity
    param.copy_(value - lr * direction)


class SGD(ReplayableOptimizer):
    """Gradient descent, with optional momentum. It is always fused, whatever `foreach` and `fused` say.

    >>> x = flow.ones(1, requires_grad=True)
    >>> x.square().sum().backward()
    >>> SGD([x], lr=0.25).step()
    >>> x.item()
    0.5
    """

    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults: Group = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        defaults.update(
            nesterov=nesterov, maximize=maximize, foreach=foreach, differentiable=differentiable, fused=fused
        )
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
            raise ValueError("SGD: Nesterov momentum requires a momentum and zero dampening.")

    def _numbers(self, group: Group) -> Sequence[float]:
        return group["lr"], group["momentum"], 1 - group["dampening"], group["weight_decay"]

    def _formula(self, group: Group) -> tuple[bool, ...]:
        return tuple(bool(group[option]) for option in ("momentum", "maximize", "weight_decay", "nesterov"))

    def _update(self, param: Tensor, grad: Tensor, group: Group, numbers: Tensor, formula: tuple[bool, ...]) -> None:
        has_momentum, *options = formula
        if not has_momentum:
            return _descend(param, grad, None, None, numbers, *options)
        entry = self.state[param]
        if entry.get("momentum_buffer") is None:
            # Without dampening, a velocity of zero makes the first step like any other.
            self._start_state(param, self._moments, counts_steps=bool(group["dampening"]))
        return _descend(param, grad, entry["momentum_buffer"], entry.get("step"), numbers, *options)
