"""Optimizers that give each element a rate of its own, other than Adam's family."""

from __future__ import annotations

from fluvial.core.tensor import Tensor
from fluvial.optim.optimizer import Group, Params, options_among
from fluvial.optim.replayable import Options, ReplayableOptimizer, State, blend, decayed, filled, is_present, scalar


class Adagrad(ReplayableOptimizer):
    """Divides each gradient by the root of the sum of all the squared gradients so far.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> Adagrad([x], lr=0.25).step()
    >>> x
    tensor([0.7500], requires_grad=True)
    """

    _numbers = "lr", "lr_decay", "eps", "weight_decay", "initial_accumulator_value"
    _moments = ("sum",)

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, options_among(locals()))
        for group in self.param_groups:  # as in PyTorch, the state exists before the first step
            for param in group["params"]:
                self._state_of(param, group, self._state_names(param, group))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options)
        state.sum = state.sum + slope * slope
        return value - options.lr / (1 + (state.step - 1) * options.lr_decay) * slope / (state.sum.sqrt() + options.eps)

    def _initial(self, name: str, param: Tensor, group: Group) -> Tensor:
        return filled(param, group["initial_accumulator_value"]) if name == "sum" else scalar(0)

    def share_memory(self) -> None:
        """Move the sums to memory that child processes share."""
        for entry in self.state.values():
            entry["sum"].share_memory_()


class Adadelta(ReplayableOptimizer):
    """Scales each gradient by the root mean square of recent updates, over that of recent gradients.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> Adadelta([x], rho=0, eps=9).step()
    >>> x
    tensor([-1.4000], requires_grad=True)
    """

    _numbers = "lr", "rho", "eps", "weight_decay"
    _moments = "square_avg", "acc_delta"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options)
        state.square_avg = blend(state.square_avg, slope * slope, options.rho)
        delta = slope * (state.acc_delta + options.eps).sqrt() / (state.square_avg + options.eps).sqrt()
        state.acc_delta = blend(state.acc_delta, delta * delta, options.rho)
        return value - options.lr * delta

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        self._require(group["rho"] <= 1, f"rho must be in [0, 1], but got {group['rho']}.")


class RMSprop(ReplayableOptimizer):
    """Divides each gradient by the root mean square of recent ones or, if `centered`, by their deviation.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> RMSprop([x], lr=0.01).step()
    >>> x
    tensor([0.9000], requires_grad=True)
    """

    _numbers = "lr", "alpha", "eps", "weight_decay", "momentum"
    _switches = "maximize", "centered"
    _moments = "square_avg", "momentum_buffer", "grad_avg"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        value, slope = decayed(value, slope, options)
        state.square_avg = variance = blend(state.square_avg, slope * slope, options.alpha)
        if options.centered:
            state.grad_avg = blend(state.grad_avg, slope, options.alpha)
            variance = variance - state.grad_avg * state.grad_avg
        direction = slope / (variance.sqrt() + options.eps)
        if options.momentum is not None:
            state.momentum_buffer = direction = options.momentum * state.momentum_buffer + direction
        return value - options.lr * direction

    def _state_names(self, param: Tensor, group: Group) -> tuple[str, ...]:
        velocity = ("momentum_buffer",) if is_present("momentum", group["momentum"]) else ()
        return "step", "square_avg", *velocity, *(("grad_avg",) if group["centered"] else ())


class Rprop(ReplayableOptimizer):
    """Steps against each gradient's sign, by a size that starts at `lr` and stays within `step_sizes`.

    The size shrinks by `etas[0]` where the sign has changed, and grows by `etas[1]` where it has not.

    >>> x = flow.ones(1, requires_grad=True)
    >>> (4 * x).sum().backward()
    >>> Rprop([x], lr=0.25).step()
    >>> x
    tensor([0.7500], requires_grad=True)
    """

    _numbers = "lr", "etas", "step_sizes"
    _moments = "prev", "step_size"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        shrink, grow = options.etas
        size, agreement = state.step_size, slope * state.prev
        state.step_size = (size * grow).where(agreement > 0, (size * shrink).where(agreement < 0, size))
        state.step_size = state.step_size.clamp(*options.step_sizes)
        state.prev = slope.masked_fill(agreement < 0, 0)  # after overshooting, wait for a step
        return value - state.prev.sign() * state.step_size

    def _initial(self, name: str, param: Tensor, group: Group) -> Tensor:
        return filled(param, group["lr"]) if name == "step_size" else super()._initial(name, param, group)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        etas, sizes = group["etas"], group["step_sizes"]
        self._require(len(etas) == 2 and 0 < etas[0] < 1 < etas[1], f"expected 0 < etas[0] < 1 < etas[1], not {etas}.")
        self._require(len(sizes) == 2, f"step_sizes must be a least and a greatest size, but got {sizes}.")
