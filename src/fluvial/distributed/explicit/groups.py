"""Process groups. The launcher has connected the ranks already, so a group is only a list of them."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from fluvial.backends.cuda.runtime import device_count
from fluvial.core.device import META, usable
from fluvial.core.errors import error
from fluvial.distributed import env
from fluvial.distributed import job as connection
from fluvial.distributed.job import Ranks

__all__ = [
    "GroupMember", "ProcessGroup", "destroy_process_group", "get_backend", "get_global_rank", "get_group_rank",
    "get_process_group_ranks", "get_rank", "get_world_size", "group", "init_process_group", "is_available",
    "is_initialized", "new_group",
]  # fmt: skip

_made: Counter[Ranks] = Counter()
_subgroups: set[ProcessGroup] = set()
_initialization = contextlib.ExitStack()  # what `destroy_process_group` undoes


class ProcessGroup:
    """Ranks that communicate among themselves. `new_group` makes one.

    >>> new_group([0]).size()
    1
    """

    def __init__(self, ranks: Ranks, backend: str | None, timeout: float | None, description: str) -> None:
        self._ranks, self._backend, self._timeout, self.group_desc = ranks, backend, timeout, description
        _made[ranks] += 1
        self._key = zlib.crc32(repr(ranks).encode()) << 31 | _made[ranks]  # the same on each member

    def rank(self) -> int:
        """This process's number in the group."""
        return self._ranks.index(env.get_rank())

    def size(self) -> int:
        """The number of its ranks."""
        return len(self._ranks)

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def __repr__(self) -> str:
        return f"ProcessGroup(ranks={list(self._ranks)})"


class _NonMember(int):
    """PyTorch's -100, which also reads as a group of no ranks."""

    _ranks: Ranks = ()


WORLD = ProcessGroup(tuple(range(env.get_world_size())), None, None, "default_pg")


class group:
    """`group.WORLD` has all the ranks.

    >>> group.WORLD
    ProcessGroup(ranks=[0])
    """

    WORLD = WORLD


class GroupMember:
    """`new_group` gives `NON_GROUP_MEMBER` to the ranks that it leaves out.

    >>> new_group([0]) == GroupMember.NON_GROUP_MEMBER
    False
    """

    WORLD = WORLD
    NON_GROUP_MEMBER: Any = _NonMember(-100)


def _is_outside(group: Any) -> bool:
    return isinstance(group, int) and group == GroupMember.NON_GROUP_MEMBER


def _checked(group: Any) -> ProcessGroup:
    if _is_outside(group):
        raise error(ValueError, f"rank {env.get_rank()} is not in this group. Call this on its members only.")
    if not isinstance(group, ProcessGroup | None):
        raise error(TypeError, f"`group` must come from `new_group`, but got {group!r}.")
    if group not in (None, WORLD) and group not in _subgroups:
        raise error(ValueError, f"{group} has been destroyed. Make another with `new_group`.")
    return group or WORLD


def _joined(group: Any) -> ProcessGroup | None:
    """The group to communicate in. A rank outside it gets a warning and None."""
    if _is_outside(group):
        warnings.warn(f"rank {env.get_rank()} does not belong to the group, so it takes no part.", stacklevel=3)
        return None
    return _checked(group)


def _index(value: Any, name: str) -> int:
    if not hasattr(value, "__index__"):
        raise error(TypeError, f"`{name}` must be an int, but got {value!r}.")
    return operator.index(value)


def _member(group: ProcessGroup, name: str, rank: Any, group_rank: Any = None, default: int | None = None) -> int:
    """The rank in the job that an argument such as `src` names, or else its twin `group_src`."""
    if group_rank is not None:
        if rank is not None:
            raise error(ValueError, f"got both `{name}` and `group_{name}`. Pass one.")
        return get_global_rank(group, group_rank)
    if rank is None and default is None:
        raise error(ValueError, f"expected `{name}` or `group_{name}`.")
    rank = _index(default if rank is None else rank, name)
    if rank not in group._ranks:
        raise error(ValueError, f"`{name}` is {rank}, which is not among the group's ranks, {list(group._ranks)}.")
    return rank


def _seconds(timeout: Any) -> float | None:
    if not isinstance(timeout, timedelta | None):
        raise error(TypeError, f"`timeout` must be a datetime.timedelta, but got {timeout!r}.")
    if timeout is not None and timeout.total_seconds() <= 0:
        raise error(ValueError, f"`timeout` must be positive, but got {timeout}.")
    return None if timeout is None else timeout.total_seconds()


@contextlib.contextmanager
def _waiting_at_most(seconds: float | None) -> Iterator[None]:
    outer = connection._timeout
    connection.set_timeout(seconds or outer)
    try:
        yield
    finally:
        connection.set_timeout(outer)


def _check_options(backend: Any, device_id: Any, **unsupported: Any) -> None:
    names = set() if backend is None else {part.rpartition(":")[2] for part in str(backend).lower().split(",")}
    if names - {"gloo", "mpi", *["nccl"] * bool(device_count())}:
        kind = RuntimeError if "nccl" in names else ValueError
        raise error(kind, f"the backend {backend!r} is not available. Use 'gloo' or 'mpi', or with a GPU, 'nccl'.")
    if device_id is not None and usable(device_id) is META:
        raise error(ValueError, f"`device_id` must be the CPU or this rank's GPU, but got {device_id}.")
    for name, value in unsupported.items():
        if value:
            raise error(NotImplementedError, f"`{name}` is not supported: MPI connects the ranks. Leave it out.")


def _connect() -> None:
    """MPI starts on all ranks together, even if only some of them go on to communicate."""
    if env.get_world_size() > 1:
        connection.job()


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Check that the job is as described, and set the `timeout` of all communication. Collectives also work without it.

    >>> init_process_group("gloo", rank=0, world_size=1)
    >>> is_initialized()
    True
    >>> destroy_process_group()
    """
    if is_initialized():
        raise error(ValueError, "trying to initialize the default process group twice. Destroy it first.")
    _check_options(backend, device_id, store=store is not None, group_name=group_name, pg_options=pg_options)
    if init_method is not None and not str(init_method).startswith(("env://", "tcp://", "file://")):
        raise error(RuntimeError, f"there is no rendezvous at {init_method!r}. Leave `init_method` out.")
    seconds, own = _seconds(timeout), (env.get_rank(), env.get_world_size())
    rank = int(os.environ.get("RANK", own[0])) if rank == -1 else rank
    world_size = int(os.environ.get("WORLD_SIZE", own[1])) if world_size == -1 else world_size
    if (rank, world_size) != own:
        raise error(
            ValueError,
            f"expected to be rank {rank} of {world_size}, but this process is rank {own[0]} of {own[1]}."
            " To start N ranks, use `python -m fluvial.distributed.launch --nproc_per_node N`.",
        )
    _connect()
    _initialization.enter_context(_waiting_at_most(seconds))
    WORLD._backend = str(backend or "mpi").lower()


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Forget a group. By default, forget all and undo `init_process_group`.

    >>> destroy_process_group(new_group([0]))
    """
    if _is_outside(group):
        return
    if (known := _checked(group)) is not WORLD:
        return _subgroups.remove(known)
    _subgroups.clear()
    _initialization.close()
    WORLD._backend = None


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
    sort_ranks: bool = True,
) -> ProcessGroup:
    """A group of `ranks`, or of all. It waits for no other rank, so `use_local_synchronization` always holds.

    >>> new_group([0])
    ProcessGroup(ranks=[0])
    """
    _check_options(backend, device_id, pg_options=pg_options)
    members = WORLD._ranks if ranks is None else tuple(_index(rank, "ranks") for rank in ranks)
    if len(set(members) & set(WORLD._ranks)) < len(members):
        raise error(ValueError, f"expected distinct ranks below {WORLD.size()}, but got {list(members)}.")
    seconds = _seconds(timeout)
    _connect()
    if env.get_rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    members = tuple(sorted(members)) if sort_ranks else members
    made = ProcessGroup(members, backend and str(backend).lower(), seconds, group_desc or "undefined")
    _subgroups.add(made)
    return made


def is_available() -> bool:
    """Whether there are collectives.

    >>> is_available()
    True
    """
    return True


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and not been undone.

    >>> is_initialized()
    False
    """
    return WORLD._backend is not None


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number in the group, or -1 outside it.

    >>> get_rank()
    0
    """
    return -1 if _is_outside(group) else _checked(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of ranks in the group, or -1 outside it.

    >>> get_world_size()
    1
    """
    return -1 if _is_outside(group) else _checked(group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    """The name of the backend that was asked for. Whatever it is, the CPU's tensors go by MPI and a GPU's by NCCL.

    >>> get_backend()
    'mpi'
    """
    return _checked(group)._backend or WORLD._backend or "mpi"


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The group's members, by their ranks in the job.

    >>> get_process_group_ranks(group.WORLD)
    [0]
    """
    return list(_checked(group)._ranks)


def get_group_rank(group: ProcessGroup, global_rank: int) -> int:
    """The number in the group of a rank of the job.

    >>> get_group_rank(group.WORLD, 0)
    0
    """
    return _checked(group)._ranks.index(_member(_checked(group), "global_rank", global_rank))


def get_global_rank(group: ProcessGroup, group_rank: int) -> int:
    """The rank in the job of the group's member number `group_rank`.

    >>> get_global_rank(group.WORLD, 0)
    0
    """
    ranks = _checked(group)._ranks
    if not 0 <= _index(group_rank, "group_rank") < len(ranks):
        raise error(ValueError, f"a group of {len(ranks)} ranks has no member number {group_rank}.")
    return ranks[group_rank]
