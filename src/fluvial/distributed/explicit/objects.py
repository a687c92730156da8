"""Collectives on Python objects. These travel as pickles, so a rank runs what the others send it."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.distributed import env
from fluvial.distributed.explicit import arrays, mailbox
from fluvial.distributed.explicit.effects import _failing_together, run_pending
from fluvial.distributed.explicit.groups import (
    ProcessGroup,
    _check_options,
    _joined,
    _member,
    _waiting_at_most,
)
from fluvial.distributed.explicit.messages import _sources
from fluvial.distributed.explicit.tensors import _one_each

__all__ = [
    "all_gather_object", "broadcast_object_list", "gather_object", "recv_object_list", "scatter_object_list",
    "send_object_list",
]  # fmt: skip

_TAG = -1  # which no tensor can have


def _swapped(name: str, group: ProcessGroup, messages: Sequence[bytes]) -> list[bytes]:
    run_pending()
    with _waiting_at_most(group._timeout):
        return arrays.swap(name, group._ranks, messages or [b""] * group.size())


def _check_list(items: Any, name: str, least: int = 0) -> None:
    if not isinstance(items, list) or len(items) < least:
        raise error(ValueError, f"`{name}` must be a list{f' of {least} or more items' * bool(least)}, not {items!r}.")


def all_gather_object(object_list: list[Any], obj: Any, group: ProcessGroup | None = None) -> None:
    """Put each rank's `obj` in its place in every rank's `object_list`.

    >>> all_gather_object(gathered := [None], {"loss": 0.5})
    >>> gathered
    [{'loss': 0.5}]
    """
    if (group := _joined(group)) is None:
        return
    run_pending()
    with _failing_together(group):
        _check_list(object_list, "object_list", group.size())
        messages = [pickle.dumps(obj)] * group.size()
    object_list[: group.size()] = map(pickle.loads, _swapped("all_gather_object", group, messages))


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    group_dst: int | None = None,
) -> None:
    """Put each rank's `obj` in its place in the list of rank `dst`, by default 0.

    >>> gather_object("done", gathered := [None])
    >>> gathered
    ['done']
    """
    if (group := _joined(group)) is None:
        return
    run_pending()
    with _failing_together(group):
        dst = _member(group, "dst", dst, group_dst, default=0)
        if _one_each(object_gather_list, "object_gather_list", group, dst):
            _check_list(object_gather_list, "object_gather_list")
        messages = [pickle.dumps(obj) if rank == dst else b"" for rank in group._ranks]
    received = _swapped(f"gather_object to rank {dst}", group, messages)
    if object_gather_list:
        object_gather_list[:] = map(pickle.loads, received)


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: ProcessGroup | None = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Fill the others' lists with the objects of rank `src`, by default 0. The lists have one length.

    >>> broadcast_object_list(["a", 1])
    """
    if (group := _joined(group)) is None:
        return
    run_pending()
    with _failing_together(group):
        _check_options(None, device)
        _check_list(object_list, "object_list")
        src = _member(group, "src", src, group_src, default=0)
        messages = [pickle.dumps(object_list)] * group.size() if src == env.get_rank() else []
    received = _swapped(f"broadcast_object_list of {len(object_list)} from rank {src}", group, messages)
    if not messages:
        object_list[:] = pickle.loads(received[group._ranks.index(src)])


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: ProcessGroup | None = None,
    group_src: int | None = None,
) -> None:
    """Put each object of the input list of rank `src`, by default 0, first in the output list of its rank.

    >>> scatter_object_list(own := [None], ["for rank 0"])
    >>> own
    ['for rank 0']
    """
    if (group := _joined(group)) is None:
        return
    run_pending()
    with _failing_together(group):
        _check_list(scatter_object_output_list, "scatter_object_output_list", 1)
        src = _member(group, "src", src, group_src, default=0)
        given = scatter_object_input_list if src == env.get_rank() else None  # as in PyTorch, others may pass any
        messages = list(map(pickle.dumps, _one_each(given, "scatter_object_input_list", group, src)))
    received = _swapped(f"scatter_object_list from rank {src}", group, messages)
    scatter_object_output_list[0] = pickle.loads(received[group._ranks.index(src)])


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: ProcessGroup | None = None,
    device: Any = None,
    group_dst: int | None = None,
    use_batch: bool = False,
) -> None:
    """Send objects to rank `dst`, without waiting. They always go as one message, as `use_batch` asks.

    >>> send_object_list(["a", 1], 0)
    >>> recv_object_list([None, None])
    0
    """
    if (group := _joined(group)) is None:
        return
    _check_options(None, device)
    _check_list(object_list, "object_list")
    run_pending()
    message = np.frombuffer(pickle.dumps(object_list), np.uint8)
    mailbox.send(_member(group, "dst", dst, group_dst), (group._key, _TAG), message)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: ProcessGroup | None = None,
    device: Any = None,
    group_src: int | None = None,
    use_batch: bool = False,
) -> int:
    """Fill the list with the objects that rank `src`, or any, has sent. Returns the sender's rank.

    >>> send_object_list(["a", 1], 0)
    >>> recv_object_list(received := [None, None]), received
    (0, ['a', 1])
    """
    if (group := _joined(group)) is None:
        return -1
    _check_options(None, device)
    _check_list(object_list, "object_list")
    run_pending()
    with _waiting_at_most(group._timeout):
        source, _, array = mailbox.collect(mailbox.post(_sources(group, src, group_src), (group._key, _TAG)))
    if len(objects := pickle.loads(array.data)) != len(object_list):
        raise error(RuntimeError, f"rank {source} sent {len(objects)} objects, but the list has {len(object_list)}.")
    object_list[:] = objects
    return source
