"""Functions that run from static plans: `compile(static=True)`, and fused ops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from fluvial.autograd.inlining import inlining
from fluvial.autograd.replay import Replay
from fluvial.autograd.signatures import add_signature
from fluvial.autograd.tracing import trace
from fluvial.core.caches import PlanCache
from fluvial.core.errors import published
from fluvial.core.state import state
from fluvial.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
FUSED_OPS = {"scaled_dot_product_attention"}  # fused by hand; `fused` adds the others
_SIGNATURES_KEPT, _REPLAYS_PER_SIGNATURE, _ATTEMPTS = 512, 8, 3


def with_static_plans(function: F, label: str, otherwise: Callable[..., Any], fused_name: str = "") -> F:
    """Replay `function` for a signature that it has seen. Calls that no plan can serve go to `otherwise`."""
    replays = PlanCache(_SIGNATURES_KEPT)

    @functools.wraps(function, updated=())
    def planned(*args: Any, **kwargs: Any) -> Any:
        if state.recorder is not None or state.transforms or state.observers:
            return otherwise(*args, **kwargs)
        if (state.kept_fused is not None and is_decomposed(fused_name)) if fused_name else state.is_substituting:
            return otherwise(*args, **kwargs)
        key: list[Any] = [state.grad_enabled, state.autocast, state.default_device, *kwargs]
        tensors: list[Tensor] = []
        if not add_signature((*args, *kwargs.values()) if kwargs else args, key, tensors):
            return otherwise(*args, **kwargs)
        try:
            known: list[Replay | None] = replays.get(tuple(key), ())
        except TypeError:  # an argument has no hash, so nothing tells whether it has changed
            return otherwise(*args, **kwargs)
        for replay in known:
            if replay is None:
                continue
            if replay.direct is not None:
                return replay.run_directly(tensors)
            if (sources := replay.sources_for(tensors)) is not None:
                return replay.run(sources)
        # A first call may only have set up state. After more failures, tracing is not worth its cost.
        if known[:_ATTEMPTS] == [None] * _ATTEMPTS:
            return otherwise(*args, **kwargs)
        result, new = trace(function, args, kwargs, tensors, label, may_read=bool(fused_name))
        replays.remember(tuple(key), [new, *known][:_REPLAYS_PER_SIGNATURE])
        return result

    return cast(F, planned)


def fused(body: F) -> F:
    """Mark a composite that should run as few kernels and leave one tape node, forward and backward.

    Under a transform, or inside a compiled function, its body simply runs.
    """
    name = body.__name__.lstrip("_")
    FUSED_OPS.add(name)
    label = name.title().replace("_", "")
    planned = with_static_plans(body, label, inlining(body, label), fused_name=name)
    published(planned, body.__name__)  # a kernel's error comes after the body has returned
    return planned


def is_decomposed(name: str) -> bool:
    return state.kept_fused is not None and name not in state.kept_fused


@contextlib.contextmanager
def decomposed(exempt: Iterable[str | Callable[..., Any]] = ()) -> Iterator[None]:
    """Run fused ops, such as `softmax`, `layer_norm` and attention, as the primitives that define them.

    `exempt` lists the ops, or their names, that stay fused.

    >>> x = flow.ones(2, requires_grad=True)
    >>> with decomposed(exempt=[flow.log_softmax]):
    ...     x.softmax(0).grad_fn, x.log_softmax(0).grad_fn
    (<MultiplyBackward>, <LogSoftmaxBackward>)
    """
    names = frozenset(op if isinstance(op, str) else op.__name__ for op in exempt)
    if unknown := names - FUSED_OPS:
        raise ValueError(f"decomposed: {sorted(unknown)} are not fused ops. Those are {sorted(FUSED_OPS)}.")
    outer, state.kept_fused = state.kept_fused, names
    try:
        yield
    finally:
        state.kept_fused = outer
