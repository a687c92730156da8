"""How a rank ends: it says farewell to the others or, if it has failed, brings the job down."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING

from fluvial.distributed.env import get_rank, get_world_size
from fluvial.distributed.launcher.keeper import CHANNEL, send_event

if TYPE_CHECKING:
    from fluvial.distributed.job import Job

GRACE_SECONDS = 1.0  # if other ranks are failing too, they get this long to say why

_job: Job | None = None
_pid = os.getpid()  # a forked child inherits the hooks, but is no rank
_has_failed = False
_exit_trace = ""
_earlier_hook = sys.excepthook


def _has_launcher() -> bool:
    return get_world_size() > 1 and CHANNEL in os.environ


def report(kind: str, status: int = 0) -> None:
    """Tell fluvial's launcher, if it started this job."""
    if _has_launcher():
        send_event(int(os.environ[CHANNEL]), kind, get_rank(), status)


def adopt(job: Job) -> None:
    global _job
    _job = job


def note_exit(stop: SystemExit) -> None:
    """Keep the place of a `sys.exit`, which is worth showing if another rank then waits for this one."""
    global _exit_trace
    _exit_trace = f"Rank {get_rank()} exited early:\n{''.join(traceback.format_exception(stop))}"


def take_exit_trace() -> str:
    global _exit_trace
    trace, _exit_trace = _exit_trace, ""
    return trace


def fail(status: int) -> None:
    """End the whole job, because of this rank."""
    global _has_failed
    _has_failed = True
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError, ValueError):  # the program may have closed it
            stream.flush()
    if _has_launcher():
        report("failed", status)
    elif _job is None:
        os.kill(os.getpid(), signal.SIGKILL)  # before MPI has started, Hydra overlooks any other end
    else:
        _job.leave(GRACE_SECONDS, has_failed=True)
        _job.mpi.COMM_WORLD.Abort(status)


def _on_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if os.getpid() != _pid:
        return _earlier_hook(kind, error, trace)
    if isinstance(error, KeyboardInterrupt):  # every rank gets it, and none is at fault
        return fail(128 + signal.SIGINT)
    if _earlier_hook is sys.__excepthook__:  # one write, so that ranks' lines do not mix
        sys.stderr.write(f"Rank {get_rank()} failed:\n{''.join(traceback.format_exception(kind, error, trace))}")
    else:
        _earlier_hook(kind, error, trace)
    fail(1)


def _on_exit(join: Callable[[], Job]) -> None:
    if os.getpid() != _pid:
        return
    if _job is None and not _has_launcher() and os.environ.keys() & {"PMI_FD", "PMI_PORT", "PMIX_RANK"}:
        join()  # the others may be waiting for MPI to start
    if _job is not None:
        _job.leave(has_failed=_has_failed)
        report("left")


def watch(join: Callable[[], Job]) -> None:
    """From now on, the end of this process is the job's concern."""
    atexit.register(_on_exit, join)
    if get_world_size() > 1:
        sys.excepthook = _on_exception


def stop_watching() -> None:
    """For a launcher, which `srun` starts as it would a rank."""
    atexit.unregister(_on_exit)
    sys.excepthook = _earlier_hook
