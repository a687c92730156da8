"""`nn.Graph`: a whole step of training or inference, as one static plan."""

from __future__ import annotations

from typing import Any

from fluvial.autograd.modes import set_grad_enabled
from fluvial.core import trees
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.graph.compiled import replayed
from fluvial.nn import Module
from fluvial.optim import Optimizer


class Graph:
    """Subclass it, assign modules as attributes, and write the step in `build`. Calls then replay it.

    After `add_optimizer`, `build` calls `backward()`, and each call also updates the parameters. Inputs may change
    shape from call to call.

    >>> class Step(Graph):
    ...     def __init__(self, model):
    ...         super().__init__()
    ...         self.model = model
    ...         self.add_optimizer(flow.optim.SGD(model.parameters(), lr=0.1))
    ...
    ...     def build(self, x):
    ...         loss = self.model(x).square().mean()
    ...         loss.backward()
    ...         return loss
    >>> step, x = Step(flow.nn.Linear(2, 1)), flow.ones(4, 2)
    >>> step(x) > step(x)
    tensor(True)
    """

    def __init__(self) -> None:
        self._optimizers: list[tuple[Optimizer, Any]] = []
        self._is_compiled = False
        self._step = replayed(self._run_step)

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """The step. It runs once for each signature of its arguments, on tensors whose values cannot be read."""
        raise NotImplementedError(f"{self.name} has no `build` method. Define one that runs the step.")

    def add_optimizer(self, optim: Optimizer, *, lr_sch: Any = None) -> None:
        """Update `optim`'s parameters at the end of each call, and then step its scheduler `lr_sch`."""
        if not isinstance(optim, Optimizer):
            raise TypeError(f"add_optimizer: expected an optimizer, but got {type(optim).__name__}.")
        if lr_sch is not None and getattr(lr_sch, "optimizer", None) is not optim:
            raise ValueError("add_optimizer: `lr_sch` must be a scheduler of `optim`.")
        if self._is_compiled:
            raise RuntimeError("add_optimizer: the graph has already been called. Add optimizers in `__init__`.")
        self._optimizers.append((optim, lr_sch))

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def training(self) -> bool:
        """Whether the graph has an optimizer."""
        return bool(self._optimizers)

    @property
    def is_compiled(self) -> bool:
        return self._is_compiled

    def _run_step(self, *args: Any, **kwargs: Any) -> Any:
        result = self.build(*args, **kwargs)
        for optimizer, _ in self._optimizers:
            if all(p.grad is None for group in optimizer.param_groups for p in group["params"]):
                raise RuntimeError(f"{self.name}: an optimizer got no gradients. Call `loss.backward()` in `build`.")
            optimizer.step()
        self._clear_gradients()
        return trees.map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, result)

    def _clear_gradients(self) -> None:
        for optimizer, _ in self._optimizers:
            optimizer.zero_grad()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.recorder is not None:
            raise RuntimeError(f"{self.name}: a graph cannot run inside another, or in `compile`. Call its modules.")
        self._clear_gradients()
        with set_grad_enabled(self.training):
            result = self._step(*args, **kwargs)
        self._is_compiled = True
        for _, scheduler in self._optimizers:
            if scheduler is not None:
                scheduler.step()
        return result

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor | Optimizer):
            way_out = "Put it in a module" if isinstance(value, Tensor) else "Use `add_optimizer`"
            raise AttributeError(f"{self.name}: {type(value).__name__} {name!r} cannot be an attribute. {way_out}.")
        if isinstance(value, Module) and "_step" not in self.__dict__:
            raise AttributeError(f"{self.name}: call `super().__init__()` before assigning the module {name!r}.")
        if isinstance(value, Module):  # plans that were traced through another module no longer hold
            self._step = replayed(self._run_step)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_step"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _step=replayed(self._run_step))
