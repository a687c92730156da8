"""Tensors from one rank to another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta

import numpy as np

from fluvial.core.dispatch import data_of
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor
from fluvial.distributed.explicit import mailbox
from fluvial.distributed.explicit.effects import _check_tensor, _effect, run_pending
from fluvial.distributed.explicit.groups import ProcessGroup, _checked, _index, _joined, _member, _seconds
from fluvial.distributed.explicit.tensors import Work
from fluvial.distributed.job import Ranks
from fluvial.ir import dtypes
from fluvial.primitives.mutation import write

__all__ = ["P2POp", "batch_isend_irecv", "irecv", "isend", "recv", "send"]

_Topic = tuple[int, int]
_latest_source = np.zeros(1, np.int64)  # of the message that was collected last


def _topic(group: ProcessGroup, tag: int) -> _Topic:
    if not 0 <= _index(tag, "tag") < 2**63:
        raise error(RuntimeError, f"`tag` must be 0 or more, and fit in 64 bits, but got {tag}.")
    return group._key, int(tag)


def _sources(group: ProcessGroup, src: int | None, group_src: int | None) -> Ranks:
    return group._ranks if src is None and group_src is None else (_member(group, "src", src, group_src),)


def _send(rank: int, topic: _Topic, out: np.ndarray, x: np.ndarray) -> None:
    mailbox.send(rank, topic, x)


def _post(sources: Ranks, topic: _Topic, ticket: np.ndarray) -> None:
    ticket[0] = mailbox.post(sources, topic)


def _collect(may_retry: bool, out: np.ndarray, ticket: np.ndarray) -> None:
    source, _, array = mailbox.collect(ticket.item(), may_retry)
    if (array.dtype, array.size) != (out.dtype, out.size):
        raise RuntimeError(
            f"recv: rank {source} sent {array.dtype}{list(array.shape)}, but the tensor to fill has {out.size} elements"
            f" of {out.dtype}. Make them match."
        )
    out[...], _latest_source[0] = array.reshape(-1), source


def _note_source(out: np.ndarray) -> None:
    out[...] = _latest_source


def _value_now(number: Tensor) -> int:
    """`item`, which a static plan would refuse. This one stops it from being replayed instead."""
    run_pending()
    return int(data_of(number)[:8].view(np.int64)[0])


class _Receiving(Work):
    """Its ticket is a tensor, so that a replay posts and collects a receive of its own."""

    def __init__(self, tensor: Tensor, group: ProcessGroup, sources: Ranks, tag: int, may_retry: bool) -> None:
        _check_tensor(tensor, is_written=True)
        super().__init__([tensor])
        self._group, self._sources, self._may_retry = group, sources, may_retry
        self._ticket = _effect(_post, (sources, _topic(group, tag)), size=1, dtype=dtypes.int64)
        self._source: Tensor | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._source is None:
            (tensor,), seconds = self._written, _seconds(timeout or None) or self._group._timeout
            flat = _effect(
                _collect,
                (self._may_retry,),
                self._ticket,
                size=tensor.numel(),
                dtype=tensor.dtype,
                device=tensor.device,
                timeout=seconds,
            )
            self._source = _effect(_note_source, (), size=1, dtype=dtypes.int64)
            write(tensor.detach(), flat.view(tensor.shape))
        return True

    def is_completed(self) -> bool:
        return mailbox.has_arrived(_value_now(self._ticket)) and self.wait()

    def source_rank(self) -> int:
        """The sender's number in the group."""
        self.wait()
        if len(self._sources) == 1:
            return self._group._ranks.index(self._sources[0])
        assert self._source is not None
        return self._group._ranks.index(_value_now(self._source))


def isend(
    tensor: Tensor,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> Work | None:
    """Send a copy of `tensor` to rank `dst`, without waiting for that to receive it.

    >>> sending, receiving = isend(flow.ones(2), 0), irecv(x := flow.zeros(2), 0)
    >>> sending.wait(), receiving.wait(), x
    (True, True, tensor([1., 1.]))
    """
    if (group := _joined(group)) is None:
        return None
    _check_tensor(tensor)
    _effect(_send, (_member(group, "dst", dst, group_dst), _topic(group, tag)), tensor)
    return Work()


def irecv(
    tensor: Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_src: int | None = None,
) -> Work | None:
    """Claim the next message with `tag` from rank `src`, or from any. The handle's `wait` writes it into `tensor`.

    >>> receiving = irecv(x := flow.zeros(2))
    >>> send(flow.ones(2), 0)
    >>> receiving.wait(), x
    (True, tensor([1., 1.]))
    """
    if (group := _joined(group)) is None:
        return None
    return _Receiving(tensor, group, _sources(group, src, group_src), tag, may_retry=True)


def send(
    tensor: Tensor,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_dst: int | None = None,
) -> None:
    """`isend`, with no handle.

    >>> send(flow.ones(2), 0, tag=7)
    >>> recv(flow.zeros(2), tag=7)
    0
    """
    isend(tensor, dst, group, tag, group_dst)


def recv(
    tensor: Tensor,
    src: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_src: int | None = None,
) -> int:
    """Fill `tensor` with the next message with `tag` from rank `src`, or from any. Returns the sender's rank.

    >>> send(flow.ones(2), 0)
    >>> recv(x := flow.zeros(2)), x
    (0, tensor([1., 1.]))
    """
    if (group := _joined(group)) is None:
        return -1
    receiving = _Receiving(tensor, group, _sources(group, src, group_src), tag, may_retry=False)
    return group._ranks[receiving.source_rank()]


class P2POp:
    """An `isend` or `irecv` for `batch_isend_irecv` to start.

    >>> P2POp(isend, flow.ones(2), 0).peer
    0
    """

    def __init__(
        self,
        op: Callable[..., Work | None],
        tensor: Tensor,
        peer: int | None = None,
        group: ProcessGroup | None = None,
        tag: int = 0,
        group_peer: int | None = None,
    ) -> None:
        if op not in (isend, irecv):
            raise ValueError(f"P2POp: `op` must be fluvial.distributed.isend or irecv, but got {op!r}.")
        _check_tensor(tensor, is_written=op is irecv)
        self.op, self.tensor, self.group, self.tag = op, tensor, _checked(group), _topic(_checked(group), tag)[1]
        self.peer = _member(self.group, "peer", peer, group_peer)
        self.group_peer = self.group._ranks.index(self.peer)


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Start each operation, and return their handles.

    >>> x = flow.zeros(2)
    >>> [work.wait() for work in batch_isend_irecv([P2POp(irecv, x, 0), P2POp(isend, flow.ones(2), 0)])], x
    ([True, True], tensor([1., 1.]))
    """
    if not isinstance(p2p_op_list, list | tuple) or not all(isinstance(one, P2POp) for one in p2p_op_list):
        raise error(ValueError, f"expected a list of P2POp, but got {p2p_op_list!r}.")
    started = [one.op(one.tensor, one.peer, one.group, one.tag) for one in p2p_op_list]
    return [work for work in started if work is not None]
