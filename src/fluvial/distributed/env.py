"""Where this process stands in its job. A process that no launcher started is rank 0 of 1."""

import os

__all__ = ["get_local_rank", "get_rank", "get_world_size"]


def _setting(*names: str, default: int) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), default)


# MPICH's names, then Open MPI's. Reading these, rather than asking MPI, keeps it out of a lone process.
_RANK = _setting("PMI_RANK", "OMPI_COMM_WORLD_RANK", default=0)
_WORLD_SIZE = _setting("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", default=1)
_LOCAL_RANK = _setting("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", default=_RANK)


def get_rank() -> int:
    """This process's number among all those of the job.

    >>> get_rank()
    0
    """
    return _RANK


def get_local_rank() -> int:
    """This process's number among those on its machine.

    >>> get_local_rank()
    0
    """
    return _LOCAL_RANK


def get_world_size() -> int:
    """The number of processes in the job.

    >>> get_world_size()
    1
    """
    return _WORLD_SIZE
