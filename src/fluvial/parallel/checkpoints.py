"""Sharded checkpoints: each rank writes its own pieces, and reads those of the layout that it has then."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fluvial.core.tensor import Tensor
from fluvial.distributed.layout import Layout, layout_of
from fluvial.distributed.relayout import in_layout
from fluvial.distributed.sbp import broadcast, partial_sum
from fluvial.distributed.unison import together
from fluvial.nn.parameter import is_lazy
from fluvial.optim import Optimizer
from fluvial.serialization.files import name_of
from fluvial.serialization.sharded import writing
from fluvial.serialization.sharded.reading import Reader, Unread


def save(state: Any, folder: str | os.PathLike[str]) -> None:
    """Write `state`, in which tensors may be global, into a folder that all ranks share. Every rank calls it.

    The folder then has the whole new checkpoint, or the one that it had. Local tensors and plain values are rank 0's.

    >>> import tempfile
    >>> x = flow.ones(2, placement=flow.placement.all("cpu"), sbp=flow.sbp.split(0))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save({"x": x, "step": 3}, folder)
    ...     flow.load(folder)
    {'x': tensor([1., 1.]), 'step': 3}
    """
    writing.write(state, folder)


def load(folder: str | os.PathLike[str], like: Any = None) -> Any:
    """Read what `save` wrote, on any number of ranks. Every rank calls it.

    `like` is nested as the state is, and each tensor takes the layout of its counterpart there. A module, optimizer or
    graph stands for its state dict, including the state that it has yet to make. Other tensors come whole and local.

    >>> import tempfile
    >>> model = flow.nn.Linear(2, 2).to_global(flow.placement.all("cpu"), flow.sbp.split(0))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save({"model": flow.nn.Linear(2, 2).state_dict()}, folder)
    ...     load(folder, like={"model": model})["model"]["weight"].sbp
    (fluvial.sbp.split(dim=0),)
    """
    like = _as_state(like)
    readers: list[Reader] = []
    layouts: dict[str, Layout] = {}
    tensors: dict[str, Tensor] = {}

    def read() -> None:
        with Reader(folder) as reader:
            readers.append(reader)
            outline = reader.outline()
            try:
                for name, layout in _layouts(outline, like):
                    layouts.setdefault(name, layout)
            except RuntimeError as fault:
                raise RuntimeError(f"load: {name_of(folder)} does not fit `like`: {fault}") from None

            def make(name: str) -> Tensor:
                layout = layouts.get(name)
                return tensors.setdefault(
                    name, reader.tensor(name, layout and layout.replacing(partial_sum, broadcast))
                )

            reader.contents(make)

    together("sharded load", read)
    return readers[0].contents(
        lambda name: in_layout(tensors[name], layouts[name]) if name in layouts else tensors[name]
    )


class _StateOf(NamedTuple):
    """Stands for whatever an optimizer keeps for `parameter`."""

    parameter: Tensor


def _as_state(like: Any) -> Any:
    if hasattr(like, "_parts_to_restore"):  # a graph, or optimizers combined
        return _as_state(like._parts_to_restore())
    if isinstance(like, Optimizer):
        return {"state": dict(enumerate(map(_StateOf, like._all_parameters())))}
    if hasattr(like, "state_dict"):
        return like.state_dict()
    if isinstance(like, Mapping):
        return {key: _as_state(value) for key, value in like.items()}
    return [_as_state(item) for item in like] if isinstance(like, list | tuple) else like


def _children(node: Any) -> Mapping[Any, Any]:
    if isinstance(node, list | tuple) and not isinstance(node, Unread):
        return dict(enumerate(node))
    return node if isinstance(node, Mapping) else {}


def _layouts(saved: Any, like: Any, path: str = "like") -> Iterator[tuple[str, Layout]]:
    """For the names of the tensors that have global counterparts."""
    if isinstance(like, _StateOf):
        if isinstance(saved, Unread) and like.parameter.is_global and saved.shape == like.parameter.shape != ():
            layout = layout_of(like.parameter).of_gradient
            yield saved.name, Layout(layout.placement, layout.sbp)
        for child in _children(saved).values():
            yield from _layouts(child, like)
    elif isinstance(like, Tensor):
        if not is_lazy(like) and like.is_global:
            if not isinstance(saved, Unread) or saved.shape != like.shape:
                found = list(saved.shape) if isinstance(saved, Unread) else f"a {type(saved).__name__}"
                raise RuntimeError(f"size mismatch: {path} is {list(like.shape)}, but the checkpoint has {found}.")
            yield saved.name, Layout(like.placement, layout_of(like).sbp)
    else:
        stored, wanted = _children(saved), _children(like)
        # A misplaced `like` would quietly give every rank whole tensors.
        if wanted.keys().isdisjoint(stored) and (stored or path == "like") and _has_global_tensors(like):
            raise RuntimeError(
                f"{path} has the keys {list(wanted)[:5]}, but the checkpoint has {list(stored)[:5]} there."
                " Nest `like` as the saved state is."
            )
        for key in filter(wanted.__contains__, stored):
            yield from _layouts(stored[key], wanted[key], f"{path}[{key!r}]")


def _has_global_tensors(like: Any) -> bool:
    if isinstance(like, Tensor):
        return not is_lazy(like) and like.is_global
    return any(map(_has_global_tensors, _children(like).values()))
