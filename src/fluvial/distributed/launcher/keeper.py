"""The parent of each process that the launcher starts. It runs as a script, without fluvial, to start at once.

MPI's process managers garble output, lose exit statuses, and leave processes behind. So a keeper gives its child the
launcher's own streams, reports how the child ended, and kills its process group once the launcher has gone.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

CHANNEL = "FLUVIAL_LAUNCHER"  # the descriptor of a socket to this node's launcher
MANAGER = -1  # stands for a rank in events about MPI's own processes
SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def send_event(descriptor: int, kind: str, rank: int, value: int | str) -> None:
    with contextlib.suppress(OSError):  # the listener has gone, which whoever reads the socket will find
        os.write(descriptor, json.dumps([kind, rank, value]).encode() + b"\n")


def _become_rank(first_rank: int, folder: str, streams: list[list[int]]) -> int:
    """`streams` has the three standard descriptors for each rank of this node."""
    rank = int(os.environ["PMI_RANK"])
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank - first_rank))
    os.chdir(folder)
    for number, descriptor in enumerate(streams[rank - first_rank]):
        os.dup2(descriptor, number)
    for descriptor in {descriptor for three in streams for descriptor in three}:
        os.close(descriptor)
    return rank


def _die_with_launcher(channel: int) -> None:
    with contextlib.suppress(OSError):
        os.read(channel, 1)
    os.killpg(0, signal.SIGKILL)


def main(command: list[str], node: dict | None = None) -> None:
    channel = int(os.environ[CHANNEL])
    if os.getpgrp() != os.getpid():
        os.setsid()
    for number in SIGNALS:  # they are meant for the child. Unlike an ignored signal, a handled one is not inherited
        signal.signal(number, lambda *_: None)
    rank = MANAGER if node is None else _become_rank(**node)
    send_event(channel, "started", rank, os.getpid())
    threading.Thread(target=_die_with_launcher, args=(channel,)).start()  # and stay, so the manager sees no death
    try:
        child = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        print(f"launch: cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        return send_event(channel, "exited", rank, 127)
    os.close(1)  # a reader of the child's output should see its end
    send_event(channel, "exited", rank, child.wait())


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
