"""Starts the MPI library that belongs to the process manager."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from fluvial.distributed.env import get_world_size


def start() -> Any:
    """Gives mpi4py's module, once all ranks have called this."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:  # the bundled MPICH would shadow it
        folder = os.environ.get("OMPI_LIBDIR_LOC", "")
        names = [os.path.join(folder, name) for name in ("libmpi.so.40", "libmpi.40.dylib")]
        os.environ.setdefault("MPI4PY_LIBMPI", os.pathsep.join(names))
    if os.environ.get("MPI_LOCALNRANKS") == str(get_world_size()):  # one machine needs no ports
        os.environ.setdefault("UCX_TLS", "self,sm")
    from mpi4py import MPI

    if MPI.COMM_WORLD.size != get_world_size():
        raise RuntimeError(
            f"the launcher started {get_world_size()} ranks, but the MPI library sees {MPI.COMM_WORLD.size}."
            " Set MPI4PY_LIBMPI to the library that belongs to your `mpiexec`, or give `srun` the `--mpi=` that suits"
            " the library: `pmi2` for the bundled one."
        )
    return MPI


def unlink_shared_memory() -> None:
    """MPICH would leave its files behind if the job were killed. Once all ranks have mapped them, they can go."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        for path in set(re.findall(r"/dev/shm/mpich_shm_\w+$", maps.read(), re.MULTILINE)):
            with contextlib.suppress(OSError):
                os.unlink(path)
