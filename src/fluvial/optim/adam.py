"""Adam and its variants."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.optim.optimizer import Group, Params, options_among
from fluvial.optim.replayable import Options, ReplayableOptimizer, State, blend, decayed, scalar


def track_moments(slope: Tensor, state: State, options: Options) -> tuple[Tensor, Tensor]:
    """Update the means of the slope and of its square. They start at 0, so each falls short by a returned factor."""
    beta1, beta2 = options.betas
    state.exp_avg = blend(state.exp_avg, slope, beta1)
    state.exp_avg_sq = blend(state.exp_avg_sq, slope * slope, beta2)
    return 1 - beta1**state.step, 1 - beta2**state.step


class Adam(ReplayableOptimizer):
    """Steps along the mean of recent gradients, over their root mean square. The first step has length `lr`:

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> Adam([x], lr=0.25).step()
    >>> x
    tensor([0.7500], requires_grad=True)
    """

    _numbers = "lr", "betas", "eps", "weight_decay"
    _switches = "maximize", "amsgrad", "decoupled_weight_decay", "do_bias_correction"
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
        do_bias_correction: bool = True,
    ) -> None:
        defaults = options_among(locals())
        if do_bias_correction:  # it is OneFlow's option, which PyTorch's state dicts lack
            del defaults["do_bias_correction"]
        super().__init__(params, defaults)

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options, decoupled=options.decoupled_weight_decay)
        bias1, bias2 = track_moments(slope, state, options)
        if options.do_bias_correction is False:
            bias1 = bias2 = bias1.new_ones(())
        square = state.exp_avg_sq
        if options.amsgrad:
            state.max_exp_avg_sq = square = square.maximum(state.max_exp_avg_sq)
        return value - options.lr / bias1 * state.exp_avg / (square.sqrt() * bias2.rsqrt() + options.eps)

    def _state_names(self, param: Tensor, group: Group) -> tuple[str, ...]:
        return self._scalars + (self._moments if group["amsgrad"] else self._moments[:2])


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
        do_bias_correction: bool = True,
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
            do_bias_correction=do_bias_correction,
        )


class Adamax(ReplayableOptimizer):
    """`Adam`, with the fading maximum of the gradients' sizes in place of their root mean square.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> Adamax([x], lr=0.25).step()
    >>> x
    tensor([0.7500], requires_grad=True)
    """

    _numbers = "lr", "betas", "eps", "weight_decay"
    _moments = "exp_avg", "exp_inf"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options)
        beta1, beta2 = options.betas
        state.exp_avg = blend(state.exp_avg, slope, beta1)
        state.exp_inf = (beta2 * state.exp_inf).maximum(slope.abs() + options.eps)
        return value - options.lr / (1 - beta1**state.step) * state.exp_avg / state.exp_inf


class NAdam(ReplayableOptimizer):
    """`Adam` with Nesterov momentum, which grows at the pace of `momentum_decay`.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> NAdam([x], lr=0.25).step()
    >>> x
    tensor([0.7359], requires_grad=True)
    """

    _numbers = "lr", "betas", "eps", "weight_decay", "momentum_decay"
    _switches = "maximize", "decoupled_weight_decay"
    _scalars = "step", "mu_product"
    _moments = "exp_avg", "exp_avg_sq"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options, decoupled=options.decoupled_weight_decay)
        _, bias2 = track_moments(slope, state, options)
        now, then = (options.betas[0] * (1 - 0.96 ** ((state.step + i) * options.momentum_decay) / 2) for i in (0, 1))
        state.mu_product = state.mu_product * now.to(state.mu_product.dtype)
        product = state.mu_product.double()
        direction = (1 - now) / (1 - product) * slope + then / (1 - product * then) * state.exp_avg
        return value - options.lr * direction / (state.exp_avg_sq.sqrt() * bias2.rsqrt() + options.eps)

    def _initial(self, name: str, param: Tensor, group: Group) -> Tensor:
        return scalar(1) if name == "mu_product" else super()._initial(name, param, group)


class RAdam(ReplayableOptimizer):
    """`Adam`, held back while the mean square rests on few gradients. The first steps are plain momentum:

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> RAdam([x], lr=0.125).step()
    >>> x
    tensor([0.5000], requires_grad=True)
    """

    _numbers = "lr", "betas", "eps", "weight_decay"
    _switches = "maximize", "decoupled_weight_decay"
    _moments = "exp_avg", "exp_avg_sq"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options, decoupled=options.decoupled_weight_decay)
        bias1, bias2 = track_moments(slope, state, options)
        # How many gradients the mean square in effect averages: in the long run, and now.
        limit = 2 / (1 - options.betas[1]) - 1
        count = limit - 2 * state.step * (1 - bias2) / bias2
        is_adaptive = count > 5
        variance_ratio = (count - 4) * (count - 2) * limit / ((limit - 4) * (limit - 2) * count)
        gain = (variance_ratio * bias2).where(is_adaptive, 1).sqrt()
        spread = (state.exp_avg_sq.sqrt() + options.eps).where(is_adaptive, 1)
        return value - options.lr * gain / bias1 * state.exp_avg / spread
