"""Jobs of two nodes, each in a network namespace of its own, with TCP between them."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.distributed.launching import assert_gone, command, said, script

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def inside(holder):
    """MPI looks for network devices in /sys, so that is mounted anew, for this command alone."""
    remount = ["unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh"]
    return ["nsenter", "--target", str(holder.pid), "--net", *remount]


@pytest.fixture(scope="module")
def namespaces():
    """Processes that hold a namespace each. Those have no names, so they go with the processes."""
    with contextlib.ExitStack() as stack:
        try:
            holders = [
                stack.enter_context(subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; cat"], **PIPES))
                for _ in range(2)
            ]
            if not all(holder.stdout.readline() for holder in holders):
                pytest.skip("may not make network namespaces")
            cable = f"ip link add wire type veth peer name wire netns {holders[1].pid}"
            subprocess.run([*inside(holders[0]), *cable.split()], check=True)
            for number, holder in enumerate(holders):
                steps = f"ip addr add 10.0.0.{number + 1}/24 dev wire && ip link set wire up && ip link set lo up"
                subprocess.run([*inside(holder), "sh", "-c", steps], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot connect two network namespaces: {error}")
        yield holders


@pytest.fixture
def start(namespaces, tmp_path):
    started = []

    def start(node, path, *flags, ranks=1):
        flags = "--nnodes=2", f"--node_rank={node}", "--master_addr=10.0.0.1", *flags
        environment = os.environ | {"UCX_TLS": "tcp,self", "OWN": f"node{node}"}  # or the nodes would share memory
        (folder := tmp_path / f"in{node}").mkdir(exist_ok=True)
        arguments = inside(namespaces[node]) + command(ranks, *flags, path)
        started.append(subprocess.Popen(arguments, env=environment, cwd=folder, **PIPES))
        return started[-1]

    yield start
    for launcher in started:
        with launcher:
            launcher.kill()


def test_a_job_runs_over_tcp_whichever_node_starts_first(start, tmp_path):
    body = """
large = np.full(1 << 22, float(rank))
if rank == 0:
    transport.send(3, large + 7)
    while not os.path.exists("../arrived"): pass  # without calling MPI
if rank == 3:
    transport.receive(0, large)
    open("../arrived", "w").close()
    assert (large == 7).all() and int(open("/proc/net/dev").read().split("wire:")[1].split()[0]) > large.nbytes
say(rank, flow.env.get_local_rank(), flow.env.get_node_size(), os.environ["OWN"], os.getcwd()[-3:], x.sum().item())
"""
    path = script(tmp_path, body)
    second = start(1, path, ranks=2)
    assert "waiting for node 0" in second.stderr.readline()
    for node, launcher in enumerate([start(0, path, ranks=2), second]):
        output, errors = launcher.communicate(timeout=120)
        assert launcher.returncode == 0, errors
        assert said(output) == [f"{2 * node + local} {local} 2 node{node} in{node} 4.0" for local in range(2)]


@pytest.mark.parametrize(
    "fault,reason",
    [("1 / 0", "rank 1 on node 1 failed"), ("os.kill(os.getpid(), 9)", "rank 1 on node 1 was killed by SIGKILL")],
    ids=["raises", "dies"],
)
def test_a_failure_ends_both_nodes(start, tmp_path, fault, reason):
    path = script(tmp_path, f"if rank: {fault}\nprint(x)")
    launchers = [start(node, path) for node in range(2)]
    outputs, errors = zip(*(launcher.communicate(timeout=120) for launcher in launchers))
    assert all(launcher.returncode for launcher in launchers) and all(reason in text for text in errors), errors
    assert "".join(errors).count("Traceback") == (fault == "1 / 0")
    assert_gone("".join(outputs))


@pytest.mark.parametrize("node,number", [(1, signal.SIGINT), (0, signal.SIGKILL)], ids=["interrupted", "killed"])
def test_ending_one_launcher_ends_both_nodes(start, tmp_path, node, number):
    path = script(tmp_path, "time.sleep(600)")
    launchers = [start(node, path) for node in range(2)]
    output = "".join(launcher.stdout.readline() for launcher in launchers)
    launchers[node].send_signal(number)
    assert all(launcher.wait(60) for launcher in launchers)
    assert_gone(output)


def test_a_node_of_another_shape_is_refused(start, tmp_path):
    path = script(tmp_path, "")
    start(0, path)
    stranger = start(1, path, ranks=2)
    assert "node 0 has --nnodes 2 --nproc_per_node 1" in stranger.communicate(timeout=60)[1] and stranger.returncode


def test_a_missing_node_is_named(start, tmp_path):
    master = start(0, script(tmp_path, ""), "--timeout=0.2")
    assert "nodes [1] did not join within 0.2 s" in master.communicate(timeout=60)[1] and master.returncode
