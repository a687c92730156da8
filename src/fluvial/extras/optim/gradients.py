"""What is done to gradients between the backward pass and the update."""

from __future__ import annotations

from collections.abc import Iterable

from fluvial.autograd import no_grad
from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.nn.utils import clip_grads_with_norm_, get_total_norm


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [(p, p.grad) for p in ([parameters] if isinstance(parameters, Tensor) else parameters) if p.grad is not None]


@no_grad()
def clip_by_global_norm_(parameters: Tensor | Iterable[Tensor], clip_norm: float) -> Tensor:
    """Multiply the gradients by `clip_norm / max(norm, clip_norm)`, with the norm of them all, and return that norm.

    >>> x = flow.zeros(2, requires_grad=True)
    >>> x.grad = flow.tensor([3.0, 4.0])
    >>> clip_by_global_norm_(x, 1), x.grad
    (tensor(5.), tensor([0.6000, 0.8000]))
    """
    if not 0 < clip_norm < float("inf"):
        raise ValueError(f"clip_by_global_norm_: `clip_norm` must be positive and finite, but got {clip_norm}.")
    pairs = _with_gradients(parameters)
    norm = get_total_norm([grad for _, grad in pairs])
    # This cancels the 1e-6 that PyTorch's formula adds to the norm.
    clip_grads_with_norm_([p for p, _ in pairs], clip_norm, norm - 1e-6)
    return norm


@fused
def _regularize(param: Tensor, grad: Tensor, l1: float, l2: float) -> None:
    grad += l1 * param.sgn() + l2 * param


@no_grad()
def regularize_(parameters: Tensor | Iterable[Tensor], l1: float = 0.0, l2: float = 0.0) -> None:
    """Add the gradient of the penalty `l1 * |w| + l2 * w ** 2 / 2` to each parameter's, if it has one.

    >>> x = flow.tensor([2.0, -3.0], requires_grad=True)
    >>> x.grad = flow.zeros(2)
    >>> regularize_(x, l1=0.01, l2=0.01)
    >>> x.grad
    tensor([ 0.0300, -0.0400])
    """
    if not (l1 >= 0 and l2 >= 0):
        raise ValueError(f"regularize_: `l1` and `l2` cannot be negative, but got {l1} and {l2}.")
    for param, grad in _with_gradients(parameters):
        _regularize(param, grad, l1, l2)
