"""Functions that run from static plans: `compile(static=True)`, and fused ops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

from fluvial.autograd.replay import Replay
from fluvial.autograd.tracing import trace
from fluvial.compiler.fragments import Fragment, Impure
from fluvial.core import trees
from fluvial.core.caches import PlanCache
from fluvial.core.device import CPU
from fluvial.core.dispatch import refresh
from fluvial.core.errors import published
from fluvial.core.state import state
from fluvial.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
_SIMPLE = frozenset([type(None), bool, int, float, str])
_INTEGERS = frozenset([int])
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
        if not _add_signature((*args, *kwargs.values()) if kwargs else args, key, tensors):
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


def _add_signature(args: Sequence[Any], key: list[Any], tensors: list[Tensor]) -> bool:
    """Returns whether all the tensors are plain or global ones, with data."""
    for arg in args:
        if type(arg) in _SIMPLE:
            key += type(arg), arg if arg else repr(arg)  # the sign of a zero matters
        elif isinstance(arg, Tensor):
            if arg._view is not None:
                refresh(arg)
            node = arg._node
            key += arg._meta, node and node.is_leaf
            tensors.append(arg)
            if arg._data is None:
                if arg._meta.device is not CPU or (arg._level is not None and arg._level.depth):
                    return False
                if arg._level is not None:
                    key.append(arg._inner._meta)
        elif type(arg) is tuple and _INTEGERS.issuperset(map(type, arg)):  # a shape, or dimensions
            key += tuple, arg
        else:
            leaves, structure = trees.flatten(arg)
            key += type(arg), arg if structure is None else structure
            if structure is not None and not _add_signature(leaves, key, tensors):
                return False
    return True


def _inlining(body: Callable[..., Any]) -> Callable[..., Any]:
    """Run `body`. A recording that wants no gradients of it takes it as one entry, and so skips its Python."""
    fragments = PlanCache(_SIGNATURES_KEPT)

    def inlined(*args: Any, **kwargs: Any) -> Any:
        recorder = state.recorder
        if recorder is None or recorder.is_static or state.transforms:
            return body(*args, **kwargs)
        if args and getattr(args[0], "_node", None) is not None and state.grad_enabled:  # as below, but sooner
            return body(*args, **kwargs)
        key: list[Any] = [state.autocast, state.default_device, *kwargs]
        tensors: list[Tensor] = []
        if not _add_signature((*args, *kwargs.values()), key, tensors):
            return body(*args, **kwargs)
        for tensor in tensors:
            if tensor._level is not None or (tensor._node is not None and state.grad_enabled):
                return body(*args, **kwargs)
        try:
            is_known = tuple(key) in fragments
        except TypeError:  # an argument has no hash
            return body(*args, **kwargs)
        if not is_known:
            fragments.remember(tuple(key), _fragment_of(body, (args, kwargs), tensors))
        fragment = fragments.get(tuple(key))
        return body(*args, **kwargs) if fragment is None else fragment.record(recorder, tensors)[0]

    return inlined


def _fragment_of(body: Callable[..., Any], arguments: Any, tensors: Sequence[Tensor]) -> Fragment | None:
    """None unless all that the body does is to make one new tensor."""
    leaves, structure = trees.flatten(arguments)

    def call(placeholders: Sequence[Tensor]) -> list[Tensor]:
        remaining = iter(placeholders)
        args, kwargs = trees.unflatten(structure, (next(remaining) if isinstance(x, Tensor) else x for x in leaves))
        if not isinstance(result := body(*args, **kwargs), Tensor):
            raise Impure
        return [result]

    try:
        fragment = Fragment(call, tensors)
    except Impure:
        return None
    return fragment if fragment.outputs else None


def fused(body: F) -> F:
    """Mark a composite that should run as few kernels and leave one tape node, forward and backward.

    Under a transform, or inside a compiled function, its body simply runs.
    """
    name = body.__name__.lstrip("_")
    FUSED_OPS.add(name)
    planned = with_static_plans(body, name.title().replace("_", ""), _inlining(body), fused_name=name)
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
