"""Where this process stands in its job. A process that no launcher started is rank 0 of 1."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from fluvial.backends.cuda import runtime

if TYPE_CHECKING:
    from fluvial.distributed.placements import placement

__all__ = [
    "all_device_placement",
    "destory_rdma",
    "get_local_rank",
    "get_node_size",
    "get_rank",
    "get_world_size",
    "init_rdma",
    "rdma_is_initialized",
]

# A rank's subprocesses inherit its variables. This one tells them that the place is taken, and by which process.
CLAIM = "FLUVIAL_RANK_CLAIM"

# Each manager's names for the rank, the world size, the local rank and the local size. Slurm's come last, since the
# others may run inside its jobs. Only `srun` sets the size of a step: `sbatch` alone starts no ranks.
_MANAGERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)


def _lost_its_manager() -> bool:
    try:
        return "PMI_FD" in os.environ and not stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
    except OSError:
        return True


def _find_place() -> tuple[int, int, int, int | None]:
    """The rank, world size, local rank and number of nodes, if known. Asking MPI would load it in a lone process."""
    names = next((names for names in _MANAGERS if names[0] in os.environ and names[1] in os.environ), None)
    if names is None or _lost_its_manager():
        return 0, 1, 0, 1
    rank, size, local_rank, local_size = (int(os.environ.get(name, -1)) for name in names)
    place = f"{rank}/{size} {os.environ.get('PMIX_NAMESPACE')} {os.environ.get('SLURM_STEP_ID')}"
    owner, _, claimed = os.environ.get(CLAIM, "").partition(" ")
    if claimed == place and owner != str(os.getpid()):
        return 0, 1, 0, 1
    os.environ[CLAIM] = f"{os.getpid()} {place}"
    if "FLUVIAL_LAUNCHER" in os.environ:
        return rank, size, int(os.environ["LOCAL_RANK"]), size // int(os.environ["LOCAL_WORLD_SIZE"])
    if local_size < 0 and "SLURM_STEP_NUM_NODES" in os.environ:
        return rank, size, int(os.environ["SLURM_LOCALID"]), int(os.environ["SLURM_STEP_NUM_NODES"])
    if local_rank < 0:
        return rank, size, rank, 1
    return rank, size, local_rank, 1 if local_size == size else None


_RANK, _WORLD_SIZE, _LOCAL_RANK, _NODE_SIZE = _find_place()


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


def get_node_size() -> int:
    """The number of machines in the job. Under `mpiexec` only MPI knows it, so this may start MPI.

    >>> get_node_size()
    1
    """
    from fluvial.distributed.job import job

    return _NODE_SIZE or job().node_count


def all_device_placement(type: str) -> placement:
    """OneFlow's older name for `placement.all`.

    >>> all_device_placement("cpu")
    fluvial.placement(type="cpu", ranks=[0])
    """
    from fluvial.distributed.placements import placement

    return placement.all(type)


def init_rdma() -> None:
    """Has nothing to start: MPI picks its own transport, which is RDMA where it finds the hardware.

    >>> init_rdma()
    """


def rdma_is_initialized() -> bool:
    """False, since fluvial holds no RDMA connections of its own. It does not tell which transport MPI picked.

    >>> rdma_is_initialized()
    False
    """
    return False


def destory_rdma() -> None:
    """Has nothing to stop; see `init_rdma`. The spelling is OneFlow's.

    >>> destory_rdma()
    """


runtime.process.local_rank = get_local_rank
