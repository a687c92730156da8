"""Averages of a model's weights over training: equal (SWA) or exponential (EMA)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from fluvial.autograd.modes import no_grad
from fluvial.autograd.static import fused
from fluvial.core.device import device as Device
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor
from fluvial.nn import Module
from fluvial.nn.modules.batchnorm import _BatchNorm
from fluvial.ops import tensor
from fluvial.ops.arguments import widened
from fluvial.optim.lr_scheduler.base import EASINGS, LRScheduler, Rate
from fluvial.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
AverageInPlace: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


@fused
def _moved_towards(mean: Tensor, new: Tensor, share: Tensor | float) -> Tensor:
    return (widened(mean) + (widened(new) - mean) * share).to(mean.dtype)


def get_swa_avg_fn() -> Average:
    """A function from the mean of `count` values, and one value more, to the mean of them all."""
    return lambda mean, new, count: _moved_towards(mean.detach(), new.detach(), 1 / (count + 1))


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """A function from a moving average, and a new value, to the next average. `decay` is the old one's weight."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay must be in [0, 1], but got {decay}.")
    return lambda mean, new, count: _moved_towards(mean.detach(), new.detach(), 1 - decay)


def _in_place(average: Average) -> AverageInPlace:
    @no_grad()
    def update(means: Sequence[Tensor], news: Sequence[Tensor], count: Any) -> None:
        for mean, new in zip(means, news, strict=True):
            mean.copy_(average(mean, new, count))

    return update


def get_swa_multi_avg_fn() -> AverageInPlace:
    """`get_swa_avg_fn`, for lists of tensors and in place."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    """`get_ema_avg_fn`, for lists of tensors and in place."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, whose parameters are the average of those given to `update_parameters`.

    Buffers are averaged too if `use_buffers`, and are otherwise copied.

    >>> model = flow.nn.Linear(1, 1)
    >>> averaged = AveragedModel(model)
    >>> for value in 1, 2, 6:
    ...     _ = flow.nn.init.constant_(model.bias, value)
    ...     averaged.update_parameters(model)
    >>> averaged.module.bias.item()
    3.0
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Device | str | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, but not both.")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Add `model`'s current parameters to the average."""
        parameters: list[tuple[Tensor, Tensor]] = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        averaged, copied = (parameters + buffers, []) if self.use_buffers else (parameters, buffers)
        if self.n_averaged == 0:
            averaged, copied = [], parameters + buffers
        update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        for dtype in dict.fromkeys(mean.dtype for mean, _ in averaged):  # a user's function gets one dtype at a time
            pairs = [(mean.detach(), new.detach()) for mean, new in averaged if mean.dtype is dtype]
            update([mean for mean, _ in pairs], [new for _, new in pairs], self.n_averaged)
        for own, new in copied:
            own.copy_(new)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Device | str | None = None) -> None:
    """Measure the running statistics of `model`'s batch norms anew, over `loader`'s batches or their first items."""
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
    try:
        model.train()
        for count, batch in enumerate(loader, 1):
            for norm in momenta:  # both weigh all batches equally
                norm.momentum = 1 / count if norm.num_batches_tracked is None else None
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rates to `swa_lr` in `anneal_epochs` steps, and holds them there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require_choice("anneal_strategy", anneal_strategy, EASINGS)
        self._require_count("anneal_epochs", anneal_epochs, least=0)
        for group, rate in zip(self._groups, self._per_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _remaining(self, step: int) -> float:
        """The share of the way that is left after `step` steps."""
        return 1 - EASINGS[self._anneal_strategy](max(step, 0) / self.anneal_epochs) if step < self.anneal_epochs else 0

    def get_lr(self) -> list[Rate]:
        step = self._step_count - 1
        now = self._remaining(step)
        shrink = now and now / self._remaining(step - 1)
        return [goal + (rate - goal) * shrink for rate, goal in zip(self._rates(), self._rates("swa_lr"))]


publish(globals())
