"""Update rules. Like PyTorch's, each is one fused pass that a static plan can replay."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.optim.adam import track_moments
from fluvial.optim.optimizer import Group, Params, options_among
from fluvial.optim.replayable import Options, ReplayableOptimizer, State, decayed


def _norm(x: Tensor) -> Tensor:
    return x.square().sum().sqrt()


def _unless_zero(ratio: Tensor, norm: Tensor, other_norm: Tensor) -> Tensor:
    return ratio.where((norm > 0) & (other_norm > 0), 1)


class SGDW(ReplayableOptimizer):
    """Descent with momentum, whose weight decay shrinks the parameters directly.

    >>> x = flow.tensor([3.0, 4.0], requires_grad=True)
    >>> x.grad = flow.tensor([1.0, -2.0])
    >>> SGDW([x], lr=0.1, weight_decay=0.01).step()
    >>> x.detach()
    tensor([2.8970, 4.1960])
    """

    _numbers = "lr", "momentum", "weight_decay"
    _switches = _scalars = ()
    _moments = ("momentum_buffer",)

    def __init__(
        self, params: Params, lr: float | Tensor = 1e-3, momentum: float = 0.9, weight_decay: float = 0
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        state.momentum_buffer = slope if options.momentum is None else options.momentum * state.momentum_buffer + slope
        return decayed(value, slope, options, decoupled=True)[0] - options.lr * state.momentum_buffer


class LARS(ReplayableOptimizer):
    """Descent with momentum, at a rate for each tensor that follows its norm over its gradient's (You et al., 2017).

    >>> x = flow.tensor([3.0, 4.0], requires_grad=True)
    >>> x.grad = flow.tensor([1.0, -2.0])
    >>> LARS([x], lr=1, lars_coefficient=0.001, weight_decay=0.01).step()
    >>> x.detach()
    tensor([2.9977, 4.0043])
    """

    _numbers = "lr", "momentum_beta", "epsilon", "lars_coefficient", "weight_decay"
    _switches = _scalars = ()
    _moments = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum_beta: float = 0.9,
        epsilon: float = 1e-9,
        lars_coefficient: float = 1e-4,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        size, push, decay = _norm(value), _norm(slope), 0 if options.weight_decay is None else options.weight_decay
        trust = options.lars_coefficient * size / (options.epsilon + push + decay * size)
        rate = options.lr * _unless_zero(trust, size, push)
        state.momentum_buffer = options.momentum_beta * state.momentum_buffer - rate * slope
        return value + state.momentum_buffer - rate * decay * value


class LAMB(ReplayableOptimizer):
    """Adam, at a rate for each tensor that is its norm over its step's (You et al., 2019).

    As in OneFlow, and unlike in the paper, that step's norm leaves out the decay.

    >>> x = flow.tensor([3.0, 4.0], requires_grad=True)
    >>> x.grad = flow.tensor([1.0, -2.0])
    >>> LAMB([x], lr=0.1, weight_decay=0.01).step()
    >>> x.detach()
    tensor([2.6358, 4.3394])
    """

    _numbers = "lr", "betas", "eps", "weight_decay"
    _switches = "adam_w_mode", "do_bias_correction"
    _moments = "exp_avg", "exp_avg_sq"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        adam_w_mode: bool = True,
        do_bias_correction: bool = True,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        if not options.adam_w_mode:
            _, slope = decayed(value, slope, options)
        bias1, bias2 = track_moments(slope, state, options)
        if options.do_bias_correction:
            step = state.exp_avg / bias1 / (state.exp_avg_sq.sqrt() * bias2.rsqrt() + options.eps)
        else:
            step = state.exp_avg / (state.exp_avg_sq.sqrt() + options.eps)
        size, length = _norm(value), _norm(step)
        step = decayed(value, step, options)[1] if options.adam_w_mode else step
        return value - options.lr * _unless_zero(size / length, size, length) * step

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        self._require(not group["amsgrad"], "amsgrad is not defined for it. Leave it out.")


class LazyAdam(ReplayableOptimizer):
    """Adam for embeddings: a row whose gradient is all zeros keeps its values and its moments.

    >>> x = flow.tensor([3.0, 4.0], requires_grad=True)
    >>> x.grad = flow.tensor([1.0, 0.0])
    >>> LazyAdam([x], lr=0.1).step()
    >>> x.detach()
    tensor([2.9000, 4.0000])
    """

    _numbers = "lr", "betas", "eps"
    _switches = ()
    _moments = "exp_avg", "exp_avg_sq"

    def __init__(
        self, params: Params, lr: float | Tensor = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        is_used = (slope != 0).any(tuple(range(1, slope.ndim)), keepdim=True) if slope.ndim > 1 else slope != 0
        mean, square = state.exp_avg, state.exp_avg_sq
        bias1, bias2 = track_moments(slope, state, options)
        state.exp_avg, state.exp_avg_sq = state.exp_avg.where(is_used, mean), state.exp_avg_sq.where(is_used, square)
        step = options.lr * bias2.sqrt() / bias1 * state.exp_avg / (state.exp_avg_sq.sqrt() + options.eps)
        return (value - step).where(is_used, value)
