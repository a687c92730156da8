"""Loss scaling, which keeps float16 gradients from underflowing."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from fluvial.autograd import no_grad
from fluvial.core.device import device as Device
from fluvial.core.device import is_present
from fluvial.core.host import run_time_input
from fluvial.core.state import forbid_replay
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ops import stack
from fluvial.optim import Optimizer

_LARGEST_SCALE = float(np.finfo(np.float32).max)


def all_hold(flags: Iterable[Tensor]) -> bool:
    """Reading a value waits for a GPU or for other ranks, so the flags that are in one place are read together."""
    by_place = defaultdict(list)
    for flag in flags:
        by_place[flag.placement if flag.is_global else flag.device].append(flag)
    return all(stack(together).all() for together in by_place.values())


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it. A step whose gradients overflow is skipped.

    The scale then shrinks, and it grows after each `growth_interval` good steps.

    >>> weight = flow.ones(1, requires_grad=True)
    >>> optimizer, scaler = flow.optim.SGD([weight], lr=0.5), GradScaler("cpu")
    >>> scaler.scale(weight.sum()).backward()
    >>> scaler.step(optimizer)
    >>> scaler.update()
    >>> weight
    tensor([0.5000], requires_grad=True)
    """

    _is_dynamic = True

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and not (init_scale > 0 and growth_factor > 1 > backoff_factor > 0):
            raise ValueError(
                "GradScaler: expected init_scale > 0 and growth_factor > 1 > backoff_factor > 0, but got"
                f" {init_scale}, {growth_factor} and {backoff_factor}."
            )
        # A graph uses the scaler whatever its device, since OneFlow's has none.
        self._is_wanted, self._enabled = enabled, enabled and is_present(Device(device).type)
        self._scale, self._growth_tracker = float(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._are_finite: dict[Optimizer, bool] = {}  # for each that has been unscaled since `update`
        self._stepped: set[Optimizer] = set()

    @overload
    def scale(self, outputs: Tensor) -> Tensor: ...
    @overload
    def scale(self, outputs: Iterable[Any]) -> Any: ...
    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of several, times the scale."""
        if not self._enabled:
            if self._is_wanted:
                warnings.warn("GradScaler is off, since CUDA is not available. Pass device='cpu'.", stacklevel=2)
            return outputs
        if isinstance(outputs, Tensor):
            widened = outputs if outputs.ndim else outputs.to(dtypes.widened(outputs.dtype))
            return widened * run_time_input(self.get_scale)
        if not isinstance(outputs, list | tuple) and not hasattr(outputs, "__next__"):
            raise ValueError(f"GradScaler.scale: expected a tensor or several, but got {type(outputs).__name__}.")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, so that they can be clipped before `step`."""
        if not self._enabled:
            return
        if optimizer in self._are_finite:
            raise RuntimeError("unscale_() has already been called on this optimizer since the last update().")
        forbid_replay()
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients. Keep the parameters in float32, and use autocast.")
        unscaled = [grad.mul_(1 / self._scale) for grad in grads]
        self._are_finite[optimizer] = not self._is_dynamic or all_hold(grad.isfinite().all() for grad in unscaled)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step`, on unscaled gradients, unless one of them is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step: a closure is not supported. Call backward first.")
        if optimizer in self._stepped:
            raise RuntimeError("step() has already been called on this optimizer since the last update().")
        if optimizer not in self._are_finite:
            self.unscale_(optimizer)
        self._stepped.add(optimizer)
        return optimizer.step(*args, **kwargs) if self._are_finite[optimizer] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale for the next step, or set it."""
        if not self._enabled:
            return
        forbid_replay()
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._are_finite:
            raise RuntimeError("GradScaler.update: no gradients have been checked. Call `step` first.")
        elif self._is_dynamic:
            self._adjust(all(self._are_finite.values()))
        self._are_finite, self._stepped = {}, set()

    def _adjust(self, was_finite: bool, least: float = 0) -> None:
        self._growth_tracker += 1
        if not was_finite:
            self._scale, self._growth_tracker = max(self._scale * self._backoff_factor, least), 0
        elif self._growth_tracker >= self._growth_interval:
            grown, self._growth_tracker = self._scale * self._growth_factor, 0
            self._scale = grown if grown <= _LARGEST_SCALE else self._scale

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """What `scale` multiplies by now. It is 1 if the scaler is disabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by when it grows."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Change what the scale is multiplied by when it grows."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after gradients that are not finite."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Change what the scale is multiplied by after gradients that are not finite."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many steps in a row must have finite gradients for the scale to grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Change how many steps in a row must have finite gradients for the scale to grow."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """With PyTorch's keys. It is empty if the scaler is off."""
        keys = "scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker"
        return {key: getattr(self, f"_{key.lstrip('_')}") for key in keys if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on with the scale and the settings that `state_dict` gave."""
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise RuntimeError(f"GradScaler.load_state_dict: {missing} are missing. Was it saved by a disabled scaler?")
        vars(self).update({f"_{key.lstrip('_')}": state_dict[key] for key in self.state_dict()})


class StaticGradScaler(GradScaler):
    """A `GradScaler` whose scale is fixed. It skips no step, and so never waits for the gradients' values.

    >>> StaticGradScaler(1024).scale(flow.ones(1))
    tensor([1024.])
    """

    _is_dynamic = False

    def __init__(self, scale_factor: float) -> None:
        if not 0 < scale_factor <= _LARGEST_SCALE:
            raise ValueError(f"StaticGradScaler: scale_factor must be positive and finite, but got {scale_factor}.")
        super().__init__("cpu", scale_factor)
