"""What the launcher runs in each rank: the user's program, so that even `sys.exit(1)` on one rank ends the job."""

from __future__ import annotations

import faulthandler
import os
import runpy
import sys

from fluvial.distributed import ending
from fluvial.distributed.job import job


def _run_program() -> None:
    """As `python` would run the rest of the command line."""
    if sys.argv[1] == "-m":
        del sys.argv[:2]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        del sys.argv[0]
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    job()
    faulthandler.enable()  # a crash in native code then has a traceback too
    pid, on_exception = os.getpid(), sys.excepthook
    try:
        _run_program()
    except SystemExit as stop:
        if os.getpid() == pid:
            ending.note_exit(stop)
            if status := stop.code % 256 if isinstance(stop.code, int) else int(stop.code is not None):
                ending.fail(status)
        raise
    except BaseException:
        if sys.excepthook is not on_exception and os.getpid() == pid:  # the program's own hook will show the error
            ending.fail(1)
        raise


if __name__ == "__main__":
    main()
