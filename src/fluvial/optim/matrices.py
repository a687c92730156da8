"""Optimizers that treat a parameter as a matrix, and not as separate numbers."""

from __future__ import annotations

import math

from fluvial.core.tensor import Tensor
from fluvial.distributed.sbp import broadcast
from fluvial.ops import finfo, zeros
from fluvial.optim.optimizer import Group, Params, options_among
from fluvial.optim.replayable import Options, ReplayableOptimizer, State, blend, decayed


def _root_mean_square(x: Tensor) -> Tensor:
    return x.square().mean().sqrt()


def _refuse_complex(name: str, param: Tensor) -> None:
    if param.dtype.is_complex:
        raise RuntimeError(f"{name}: complex parameters are not supported, but got {param.dtype}. Use Adam for them.")


class Adafactor(ReplayableOptimizer):
    """Like `RMSprop`, but keeps a matrix's mean squares only by row and by column, which saves memory.

    A step is at most `lr * d` times the parameter's root mean square, or times `eps[1]` if that is more.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> Adafactor([x], lr=0.25).step()
    >>> x
    tensor([0.7500], requires_grad=True)
    """

    _numbers = "lr", "beta2_decay", "eps", "d", "weight_decay"
    _signed = ("beta2_decay",)
    _moments = ("variance",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        tiny, least_scale = options.eps
        tiny = finfo(options.dtype).eps if tiny is None else tiny
        kept, square = 1 - state.step**options.beta2_decay, slope * slope
        if value.ndim > 1:
            state.row_var = blend(state.row_var, square.mean(-1, keepdim=True), kept)
            state.col_var = blend(state.col_var, square.mean(-2, keepdim=True), kept)
            variance = state.row_var * state.col_var / state.row_var.mean(-2, keepdim=True).clamp(min=tiny)
        else:
            state.variance = variance = blend(state.variance, square, kept)
        direction = slope * variance.clamp(min=tiny * tiny).rsqrt()
        length = _root_mean_square(value).maximum(least_scale) * options.lr.minimum(state.step.rsqrt())
        value, _ = decayed(value, slope, options, decoupled=True)
        return value - length / (_root_mean_square(direction) / options.d).clamp(min=1) * direction

    def _state_names(self, param: Tensor, group: Group) -> tuple[str, ...]:
        _refuse_complex("Adafactor", param)
        return ("step", "row_var", "col_var") if param.ndim > 1 else ("step", "variance")

    def _initial(self, name: str, param: Tensor, group: Group) -> Tensor:
        if name not in ("row_var", "col_var"):
            return super()._initial(name, param, group)
        *batch, rows, columns = param.shape
        shape = (*batch, rows, 1) if name == "row_var" else (*batch, 1, columns)
        if param.is_global:
            return zeros(shape, dtype=param.dtype, placement=param.placement, sbp=[broadcast] * len(param.sbp))
        return param.new_zeros(shape)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        decay, eps = group["beta2_decay"], group["eps"]
        self._require(decay <= 0, f"beta2_decay must be 0 or less, but got {decay}.")
        self._require(group["d"] >= 1, f"d must be 1 or more, but got {group['d']}.")
        holds = len(eps) == 2 and (eps[0] or 0) >= 0 and eps[1] >= 0
        self._require(holds, f"eps must be two numbers, 0 or more, of which the first may be None, but got {eps}.")


def _multiplied(left: Tensor, shift: float, scale: float, right: Tensor) -> Tensor:
    """`(scale * left + shift * I) @ right`, rounded once: its two terms nearly cancel."""
    return (scale * (left.float() @ right.float()) + shift * right.float()).bfloat16()


def _orthogonalized(matrix: Tensor, options: Options) -> Tensor:
    """`matrix` with its singular values moved near 1, by Newton-Schulz iterations. They are stable in bfloat16."""
    if matrix.shape[0] > matrix.shape[1]:  # the smaller Gram matrix is cheaper
        return _orthogonalized(matrix.T, options).T
    a, b, c = options.ns_coefficients
    x = matrix.bfloat16()
    x = x / x.norm().clamp(min=options.eps)
    for _ in range(options.ns_steps):
        gram = x @ x.T
        x = _multiplied(_multiplied(gram, b, c, gram), a, 1, x)
    return x


class Muon(ReplayableOptimizer):
    """Momentum whose steps are made nearly orthogonal. It is for the matrices of hidden layers only.

    With `adjust_lr_fn="match_rms_adamw"`, rates that were tuned for `AdamW` carry over.

    >>> x = flow.zeros(2, 2, requires_grad=True)
    >>> x.grad = flow.tensor([[10.0, 0.0], [0.0, 1.0]])
    >>> Muon([x], lr=1.0).step()
    >>> x.diagonal().round().tolist()
    [-1.0, -1.0]
    """

    _numbers = "lr", "weight_decay", "momentum", "eps"
    _switches = "nesterov", "ns_coefficients", "ns_steps", "adjust_lr_fn"
    _scalars = ()
    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, _ = decayed(value, slope, options, decoupled=True)
        kept = 0 if options.momentum is None else options.momentum
        state.momentum_buffer = direction = blend(state.momentum_buffer, slope, kept)
        if options.nesterov:
            direction = blend(direction, slope, kept)
        rows, columns = value.shape
        matches_adamw = options.adjust_lr_fn == "match_rms_adamw"
        gain = 0.2 * math.sqrt(max(rows, columns)) if matches_adamw else math.sqrt(max(1, rows / (columns or 1)))
        return value - options.lr * gain * _orthogonalized(direction, options).to(value.dtype)

    def _state_names(self, param: Tensor, group: Group) -> tuple[str, ...]:
        _refuse_complex("Muon", param)
        return self._moments

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        adjust, steps, coefficients = group["adjust_lr_fn"], group["ns_steps"], group["ns_coefficients"]
        choices = None, "original", "match_rms_adamw"
        self._require(adjust in choices, f"adjust_lr_fn must be one of {choices}, but got {adjust!r}.")
        self._require(steps < 100, f"ns_steps must be less than 100, but got {steps}.")
        self._require(len(coefficients) == 3, f"ns_coefficients must be three numbers, but got {coefficients}.")
        for param in group["params"]:
            self._require(param.ndim == 2, f"expected matrices, but got {list(param.shape)}. Use AdamW for the rest.")
