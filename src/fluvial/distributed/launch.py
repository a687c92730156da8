"""Run a program on several ranks:

python -m fluvial.distributed.launch --nproc_per_node 2 train.py --its --own --flags
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from fluvial.backends.resources import usable_cores
from fluvial.distributed import ending, env
from fluvial.distributed.job import timeout_setting
from fluvial.distributed.launcher import keeper, links
from fluvial.distributed.launcher.node import Node, standard_streams
from fluvial.distributed.launcher.options import parse
from fluvial.distributed.launcher.supervision import Supervisor

# Variables by which the ranks would take themselves for part of whatever job started the launcher.
_FOREIGN = "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL", "SLURM_STEP_NUM_TASKS", env.CLAIM, keeper.CHANNEL


def _environment(options: argparse.Namespace) -> dict[str, str]:
    each = options.nproc_per_node
    defaults = {"OMP_NUM_THREADS": max(usable_cores() // each, 1)} if each > 1 else {}
    transport = {"UCX_TLS": "self,sm"} if each > 1 and options.nnodes == 1 else {}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    settings = {
        "MASTER_ADDR": options.master_addr,
        "MASTER_PORT": options.master_port,
        "WORLD_SIZE": options.nnodes * each,
        "LOCAL_WORLD_SIZE": each,
    }
    return {name: str(value) for name, value in {**defaults, **transport, **inherited, **settings}.items()}


def _start_job(node: Node, options: argparse.Namespace, timeout: float) -> dict[int, links.Link]:
    """Gives the links to other launchers: node 0 has one to each, and they have one to it."""
    if options.nnodes == 1:
        node.start_alone()
        return {}
    if options.node_rank:
        master, arguments = links.join_master(options, timeout)
        node.start_proxy(arguments)
        return {0: master}
    others, proxies = links.gather_nodes(options, timeout), node.start_hydra()
    for number, link in others.items():
        link.send("proxy", number, proxies[number])
    node.start_proxy(proxies[0].split())
    return others


def _launch(options: argparse.Namespace, timeout: float) -> int:
    world_size, environment = options.nnodes * options.nproc_per_node, _environment(options)
    python = [sys.executable] + ["-m", "fluvial.distributed.rank_main"] * (world_size > 1) + ["-m"] * options.module
    command = [*([] if options.no_python else python), options.program, *options.arguments]
    if world_size == 1:
        for number, descriptor in enumerate(standard_streams(options, 0)):
            os.dup2(descriptor, number)
        os.execvpe(command[0], command, environment | {"RANK": "0", "LOCAL_RANK": "0"})
    node = Node(options, command, environment)
    try:
        others = _start_job(node, options, timeout)
        return Supervisor(node, options.node_rank, others, options.nproc_per_node, world_size).run()
    finally:
        node.end()


def _main(arguments: Sequence[str] | None = None) -> int:
    ending.stop_watching()
    options = parse(arguments)
    if options.timeout:
        os.environ["FLUVIAL_TIMEOUT"] = str(options.timeout)
    try:
        return _launch(options, timeout_setting())
    except (links.LaunchError, ValueError) as error:
        print(f"launch: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(_main())
