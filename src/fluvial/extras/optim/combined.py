"""Several optimizers as one."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fluvial.autograd.modes import enable_grad
from fluvial.core.host import depends_on
from fluvial.extras.optim.gradients import clip_by_global_norm_, regularize_
from fluvial.nn.modules.rollback import undone_on_failure
from fluvial.optim.optimizer import Group, Optimizer


class CombinedOptimizer(Optimizer, is_replayable=True):
    """Steps `optimizers`, each on its own parameters. A scheduler, a scaler or a graph sees all their groups.

    A step first clips all the gradients together to `clip_norm`, and then regularizes them with `l1` and `l2`.

    >>> a, b = flow.ones(1, requires_grad=True), flow.ones(1, requires_grad=True)
    >>> (3 * a + 4 * b).sum().backward()
    >>> CombinedOptimizer([flow.optim.SGD([a], lr=1), flow.optim.SGD([b], lr=0.5)], clip_norm=1).step()
    >>> flow.cat([a, b]).detach()
    tensor([0.4000, 0.6000])
    """

    def __init__(
        self, optimizers: Sequence[Optimizer], *, clip_norm: float | None = None, l1: float = 0.0, l2: float = 0.0
    ) -> None:
        self.optimizers, self.defaults = list(optimizers), {}
        self.clip_norm, self.l1, self.l2 = clip_norm, l1, l2
        if not all(isinstance(part, Optimizer) and not isinstance(part, CombinedOptimizer) for part in self.optimizers):
            kinds = [type(part).__name__ for part in self.optimizers]
            raise TypeError(f"CombinedOptimizer: expected optimizers that are not combined, but got {kinds}.")
        self._require(self.optimizers, "expected at least one optimizer.")
        parameters = self._all_parameters()
        self._require(len(set(parameters)) == len(parameters), "some parameters belong to more than one optimizer.")
        self._require(clip_norm is None or clip_norm > 0, f"clip_norm must be positive, but got {clip_norm}.")
        self._require_not_negative({"l1": l1, "l2": l2}, "l1", "l2")

    @property
    def param_groups(self) -> list[Group]:  # type: ignore[override]
        """The groups of all the optimizers, in order."""
        return [group for part in self.optimizers for group in part.param_groups]

    @property
    def state(self) -> Any:  # type: ignore[override]
        """The state of all the optimizers, by parameter."""
        return ChainMap(*(dict(part.state) for part in self.optimizers))

    def add_param_group(self, param_group: Group) -> None:
        raise ValueError("CombinedOptimizer: add the parameter group to one of its `optimizers`.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients first, and its result is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        depends_on(lambda: (self.clip_norm, self.l1, self.l2))
        if self.clip_norm is not None:
            clip_by_global_norm_(self._all_parameters(), self.clip_norm)
        if self.l1 or self.l2:
            regularize_(self._all_parameters(), self.l1, self.l2)
        for part in self.optimizers:
            part.step()
        return loss

    def _parts_to_restore(self) -> dict[str, Any]:
        """What a sharded checkpoint is read for."""
        return {"optimizers": self.optimizers}

    def state_dict(self) -> dict[str, Any]:
        """Each optimizer's state dict, in a list under "optimizers"."""
        self._notify("before_saving")
        return self._filtered("after_saving", {"optimizers": [part.state_dict() for part in self.optimizers]})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved = self._filtered("before_loading", dict(state_dict)).get("optimizers", ())
        count = len(self.optimizers)
        self._require(len(saved) == count, f"it has {count} optimizers, but the state is of {len(saved)}.")
        with undone_on_failure([self, *self.optimizers]):
            for part, state in zip(self.optimizers, saved):
                part.load_state_dict(state)
            self._notify("after_loading")
