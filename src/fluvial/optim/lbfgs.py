"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluvial.autograd.modes import enable_grad, no_grad
from fluvial.core.tensor import Tensor
from fluvial.ops import cat, zeros_like
from fluvial.optim.line_search import Point, strong_wolfe
from fluvial.optim.optimizer import Group, Optimizer, Params, options_among
from fluvial.optim.replayable import as_real


class LBFGS(Optimizer):
    """A quasi-Newton method, which learns the curvature from its last `history_size` steps.

    One `step` runs up to `max_iter` iterations, so it needs a closure that computes the loss and its gradients.

    >>> x = flow.zeros(2, requires_grad=True)
    >>> optimizer = LBFGS([x], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (x - 3).square().sum()
    ...     loss.backward()
    ...     return loss.detach()
    >>> optimizer.step(closure), x.detach()
    (tensor(18.), tensor([3., 3.]))
    """

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, options_among(locals()))

    def add_param_group(self, param_group: Group) -> None:
        self._require(not self.param_groups, "all the parameters form one vector, so they must be in one group.")
        super().add_param_group(param_group)

    def _check_options(self, group: Group) -> None:
        self._require_not_negative(group, "lr", "history_size")

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Iterate until a limit or a tolerance is reached, and return the loss from before."""
        (group,) = self.param_groups
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', but got {search!r}.")
        state = self.state[group["params"][0]]
        for count in "func_evals", "n_iter":
            state.setdefault(count, 0)
        last_evaluation = state["func_evals"] + group["max_eval"]

        def evaluate() -> tuple[Any, Tensor]:
            state["func_evals"] += 1
            return enable_grad()(closure)(), self._flat_gradient()

        first_loss, grad = evaluate()
        loss, tolerance = float(first_loss), group["tolerance_change"]
        for iteration in range(1, group["max_iter"] + 1):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            if state["n_iter"] == 1:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
                t = float(group["lr"]) / max(1, float(grad.abs().sum()))
            else:
                _remember(state, state["d"] * state["t"], grad - state["prev_flat_grad"], group["history_size"])
                t = float(group["lr"])
            direction = _newton_direction(state, grad)
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            slope = float(grad.dot(direction))
            if slope > -tolerance:
                break
            if search:
                retries = last_evaluation - state["func_evals"]
                t, loss, grad, _ = self._search(evaluate, direction, Point(0, loss, grad, slope), t, retries)
                state["t"] = t
            self._move(direction, t)
            if not search and iteration < group["max_iter"]:
                new_loss, grad = evaluate()
                loss = float(new_loss)
            has_stalled = abs(t) * _largest(direction) <= tolerance or abs(loss - state["prev_loss"]) < tolerance
            if has_stalled or state["func_evals"] >= last_evaluation:
                break
        return first_loss

    def _search(
        self, evaluate: Callable[[], tuple[Any, Tensor]], direction: Tensor, start: Point, t: float, retries: int
    ) -> Point:
        origins = [(param, param.clone()) for param in self._all_parameters()]

        def probe(t: float) -> Point:
            self._move(direction, t)
            loss, grad = evaluate()
            for param, origin in origins:
                param.copy_(origin)
            return Point(t, float(loss), grad, float(grad.dot(direction)))

        return strong_wolfe(probe, start, t, retries, resolution=1e-9 / _largest(direction))

    def _flat_gradient(self) -> Tensor:
        grads = (zeros_like(param) if param.grad is None else param.grad for param in self._all_parameters())
        return cat([as_real(grad).flatten() for grad in grads])

    def _move(self, direction: Tensor, t: float) -> None:
        params = [as_real(param) for param in self._all_parameters()]
        for param, part in zip(params, direction.split([param.numel() for param in params])):
            param.add_(part.reshape(param.shape), alpha=t)


def _largest(x: Tensor) -> float:
    return float(x.abs().max())


def _remember(state: dict[str, Any], step: Tensor, grad_change: Tensor, history_size: int) -> None:
    curvature = float(grad_change.dot(step))
    if curvature > 1e-10:  # otherwise the estimate of the Hessian would not stay positive definite
        for name, value in ("old_dirs", grad_change), ("old_stps", step), ("ro", 1 / curvature):
            state[name].append(value)
            del state[name][: max(len(state[name]) - history_size, 0)]
        state["H_diag"] = curvature / float(grad_change.dot(grad_change))


def _newton_direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """The estimate of the inverse Hessian times `-grad`, by the two-loop recursion."""
    history = list(zip(state["old_stps"], state["old_dirs"], map(float, state["ro"])))
    direction, weights = -grad, []
    for step, grad_change, ro in reversed(history):
        weights.append(ro * float(step.dot(direction)))
        direction.add_(grad_change, alpha=-weights[-1])
    direction.mul_(float(state["H_diag"]))
    for step, grad_change, ro in history:
        direction.add_(step, alpha=weights.pop() - ro * float(grad_change.dot(direction)))
    return direction
