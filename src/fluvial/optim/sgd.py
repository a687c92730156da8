"""Stochastic gradient descent, plain and averaged."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.optim.optimizer import Group, Params, options_among
from fluvial.optim.replayable import Options, ReplayableOptimizer, State, blend, decayed, is_present, scalar


class SGD(ReplayableOptimizer):
    """Gradient descent, with optional momentum.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> SGD([x], lr=0.125).step()
    >>> x
    tensor([0.5000], requires_grad=True)
    """

    _numbers = "lr", "momentum", "dampening", "weight_decay"
    _switches = "maximize", "nesterov"
    _signed = ("dampening",)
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
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options)
        if options.momentum is None:
            return value - options.lr * slope
        # The first gradient is taken whole.
        push = slope if options.dampening is None else (1 - options.dampening).where(state.step > 1, 1) * slope
        state.momentum_buffer = velocity = options.momentum * state.momentum_buffer + push
        return value - options.lr * (slope + options.momentum * velocity if options.nesterov else velocity)

    def _state_names(self, param: Tensor, group: Group) -> tuple[str, ...]:
        if not is_present("momentum", group["momentum"]):
            return ()
        return self._scalars + self._moments if is_present("dampening", group["dampening"]) else self._moments

    def _initial(self, name: str, param: Tensor, group: Group) -> Tensor:
        if name == "step":  # PyTorch's state has no count: a velocity tells that the first step is over
            return scalar(self.state[param].get("momentum_buffer") is not None)
        return super()._initial(name, param, group)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
            raise ValueError("SGD: Nesterov momentum requires a momentum and zero dampening.")


class ASGD(ReplayableOptimizer):
    """Gradient descent at a falling rate. The state `ax` is the parameter's mean over the steps after `t0`.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> ASGD([x], lr=0.125, lambd=0).step()
    >>> x
    tensor([0.5000], requires_grad=True)
    """

    _numbers = "lr", "lambd", "alpha", "t0", "weight_decay"
    _signed = "lambd", "alpha", "t0"
    _scalars = "step", "eta", "mu"
    _moments = ("ax",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options)
        value = value * (1 - options.lambd * state.eta) - state.eta * slope
        state.ax = blend(state.ax, value, 1 - state.mu.double())
        state.eta = options.lr / (1 + options.lambd * options.lr * state.step) ** options.alpha
        state.mu = 1 / (state.step - options.t0).clamp(min=1)
        return value

    def _initial(self, name: str, param: Tensor, group: Group) -> Tensor:
        starts = {"eta": group["lr"], "mu": 1}
        return scalar(starts[name]) if name in starts else super()._initial(name, param, group)
