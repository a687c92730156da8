"""What the launcher runs in each process: the user's program, so that its failure on one rank ends the job."""

from __future__ import annotations

import os
import runpy
import sys
import traceback

from fluvial.distributed import env, transport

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
        return 130
    except BaseException:
        sys.stderr.write(f"Rank {env.get_rank()} failed:\n{traceback.format_exc()}")
        return 1
    return 0


def main() -> None:
    places = {"RANK": env.get_rank(), "LOCAL_RANK": env.get_local_rank(), "WORLD_SIZE": env.get_world_size()}
    os.environ.update({name: str(value) for name, value in places.items()})
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    job = transport.job()
    if status := _exit_status():
        sys.stdout.flush()
        sys.stderr.flush()
        job.leave(_GRACE_SECONDS)
        os._exit(status)  # a normal exit would wait for the other ranks, in MPI_Finalize


if __name__ == "__main__":
    main()
