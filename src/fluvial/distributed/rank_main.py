"""What the launcher runs in each process: the user's program, so that its failure on one rank ends the job."""

from __future__ import annotations

import contextlib
import os
import re
import runpy
import signal
import socket
import sys
import threading
import traceback

from fluvial.distributed import env
from fluvial.distributed.job import job as connection

# If the others are failing too, they get this long to say why.
_GRACE_SECONDS = 1.0


def _run_program() -> None:
    """As `python` would run the rest of the command line."""
    if sys.argv[1] == "-m":
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        del sys.argv[0]
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


def _exit_status() -> int:
    try:
        _run_program()
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        os._exit(130)  # from the launcher, or from `mpiexec` because another rank died: not this rank's failure
    except BaseException:
        sys.stderr.write(f"Rank {env.get_rank()} failed:\n{traceback.format_exc()}")
        return 1
    return 0


def _join_launcher(descriptors: str) -> socket.socket:
    """Take over the launcher's standard streams, and end the job if the launcher is killed."""
    reports, *streams = map(int, descriptors.split(","))
    for number, stream in enumerate(streams):
        if number or env.get_rank() == 0:  # only one rank can read the input
            os.dup2(stream, number)
        os.close(stream)
    sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    launcher = socket.socket(fileno=reports)

    def follow() -> None:
        with contextlib.suppress(ConnectionError):
            launcher.recv(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=follow, daemon=True).start()
    return launcher


def _unlink_shared_memory() -> None:
    """MPICH would leave its files behind if the job were killed. Once all ranks have mapped them, they can go."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        for path in set(re.findall(r"/dev/shm/mpich_shm_\w+$", maps.read(), re.MULTILINE)):
            os.unlink(path)


def main() -> None:
    launcher = _join_launcher(sys.argv.pop(1))
    places = {"RANK": env.get_rank(), "LOCAL_RANK": env.get_local_rank(), "WORLD_SIZE": env.get_world_size()}
    os.environ.update({name: str(value) for name, value in places.items()})
    job = connection()
    job.control.Barrier()
    _unlink_shared_memory()
    status = _exit_status() % 256
    with contextlib.suppress(OSError, ValueError):  # the program may have closed them
        sys.stdout.flush()
        sys.stderr.flush()
    if status:
        job.leave(_GRACE_SECONDS, has_failed=True)
    launcher.send(bytes([status]))


if __name__ == "__main__":
    main()
