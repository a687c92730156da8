"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ops.arrays.reductions import widened
from fluvial.optim.optimizer import Group, Params
from fluvial.optim.replayable import ReplayableOptimizer


def _as_real(x: Tensor) -> Tensor:
    """The real and imaginary parts of a complex number adapt separately."""
    return x.unsqueeze(-1).view(dtypes.real_part(x.dtype)) if x.dtype.is_complex else x


@fused
def _adapt(
    param: Tensor,
    grad: Tensor,
    step: Tensor,
    mean: Tensor,
    square: Tensor,
    peak: Tensor | None,
    numbers: Tensor,
    maximize: bool,
    decays: bool,
    decoupled: bool,
) -> None:
    lr, beta1, beta2, eps, weight_decay = numbers.unbind()
    param, grad, mean, square = map(_as_real, (param, grad, mean, square))
    count = step.add_(1).double()
    step_size, correction = lr / (1 - beta1**count), (1 - beta2**count).rsqrt()

    value, slope = widened(param), -widened(grad) if maximize else widened(grad)
    if decays and decoupled:
        value = value * (1 - lr * weight_decay)
    elif decays:
        slope = slope + weight_decay * value
    new_mean = beta1 * widened(mean) + (1 - beta1) * slope
    new_square = beta2 * widened(square) + (1 - beta2) * slope * slope
    mean.copy_(new_mean)
    square.copy_(new_square)
    if peak is not None:
        new_square = new_square.maximum(_as_real(peak))
        _as_real(peak).copy_(new_square)
    param.copy_(value - step_size * new_mean / (new_square.sqrt() * correction + eps))


class Adam(ReplayableOptimizer):
    """Steps along the mean of recent gradients, over their root mean square.

    It is always fused and capturable, whatever `foreach`, `fused` and `capturable` say. The first step has length `lr`:

    >>> x = flow.ones(1, requires_grad=True)
    >>> (100 * x).sum().backward()
    >>> Adam([x], lr=0.25).step()
    >>> x
    tensor([0.7500], requires_grad=True)
    """

    _moments = "exp_avg", "exp_avg_sq", "max_exp_avg_sq"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        defaults.update(maximize=maximize, foreach=foreach, capturable=capturable, differentiable=differentiable)
        super().__init__(params, defaults | {"fused": fused, "decoupled_weight_decay": decoupled_weight_decay})

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"{type(self).__name__}: betas must be two numbers in [0, 1), but got {group['betas']}.")

    def _numbers(self, group: Group) -> Sequence[float]:
        return group["lr"], *group["betas"], group["eps"], group["weight_decay"]

    def _formula(self, group: Group) -> tuple[bool, ...]:
        return tuple(bool(group[name]) for name in ("amsgrad", "maximize", "weight_decay", "decoupled_weight_decay"))

    def _update(self, param: Tensor, grad: Tensor, group: Group, numbers: Tensor, formula: tuple[bool, ...]) -> None:
        amsgrad, *options = formula
        entry = self.state[param]
        if ("max_exp_avg_sq" if amsgrad else "exp_avg") not in entry:
            self._start_state(param, self._moments[: 2 + amsgrad], counts_steps=True)
        peak = entry["max_exp_avg_sq"] if amsgrad else None
        _adapt(param, grad, entry["step"], entry["exp_avg"], entry["exp_avg_sq"], peak, numbers, *options)


class AdamW(Adam):
    """`Adam`, whose weight decay shrinks the parameters directly, instead of adding to their gradients.

    >>> x = flow.ones(1, requires_grad=True)
    >>> x.grad = flow.zeros(1)
    >>> AdamW([x], lr=0.5, weight_decay=0.5).step()
    >>> x.item()
    0.75
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )
