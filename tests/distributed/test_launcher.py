"""The launcher starts jobs on one machine, and ends them however they fail."""

import os
import signal
import subprocess
import sys

import pytest

from fluvial.backends.llvm.pool import usable_cores
from fluvial.distributed.launcher.options import parse
from tests.distributed.launching import assert_gone, command, launch, said, script


def test_ranks_get_their_arguments_streams_and_share_of_the_cores(tmp_path):
    body = "print(rank, flow.env.get_world_size(), flow.get_num_threads(), sys.argv[1:], sys.stdin.read(), 'é—')\n"
    body += "x.softmax(0)"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {"PATH": os.defpath, "FLUVIAL_LOG_BOXING": "1", "PYTHONUTF8": "1"}
    done = launch(2, script(tmp_path, body), "-m", "a b", env=environment, input="hello", encoding="utf-8")
    threads = max(usable_cores() // 2, 1)
    assert done.returncode == 0
    assert said(done.stdout) == [f"0 2 {threads} ['-m', 'a b'] hello é—", f"1 2 {threads} ['-m', 'a b']  é—"]
    assert "converts float32" in done.stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_commands_get_the_variables_and_their_own_logs(tmp_path, ranks):
    line = "echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $MASTER_PORT $FLUVIAL_TIMEOUT; echo $RANK >&2"
    flags = "--no_python", "--master_port=123", "--timeout=7", "--redirect_stdout_and_stderr", "--logdir", tmp_path
    done = launch(ranks, *flags, "sh", "-c", line)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    for rank in range(ranks):
        assert (tmp_path / f"local_rank_{rank}/stdout").read_text() == f"{rank} {rank} {ranks} 127.0.0.1 123 7.0\n"
        assert (tmp_path / f"local_rank_{rank}/stderr").read_text() == f"{rank}\n"


def test_a_command_that_never_joins_ends_the_job(tmp_path):
    done = launch(2, "--no_python", "sh", "-c", f'[ $RANK = 1 ] || "{sys.executable}" "{script(tmp_path, "")}"')
    assert done.returncode == 1 and "rank 1 exited abruptly" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_one_machine_has_no_network_socket_and_a_subprocess_is_no_rank(tmp_path):
    body = """
import glob
tables = [line.split() for name in glob.glob("/proc/net/[tu][cd]p*") for line in open(name)]
processes = os.getpid(), os.getppid(), int(open(f"/proc/{os.getppid()}/stat").read().split()[3])
opened = {os.path.realpath(path).rpartition("/")[2] for pid in processes for path in glob.glob(f"/proc/{pid}/fd/*")}
code = "import fluvial as f; print(f.env.get_rank(), f.env.get_world_size())"
child = subprocess.check_output([sys.executable, "-c", code], close_fds=False, text=True)
say(opened & {f"socket:[{row[9]}]" for row in tables}, flow.env.get_node_size(), child.strip())
"""
    done = launch(2, script(tmp_path, body))
    assert done.returncode == 0 and said(done.stdout) == ["set() 1 0 1"] * 2


@pytest.mark.parametrize(
    "fault,others,status,message",
    [
        ("raise ValueError('a fault')", "print(x)", 1, "ValueError: a fault"),
        ("sys.exit(3)", "time.sleep(600)", 3, "rank 1 failed with status 3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "print(x)", 137, "rank 1 was killed by SIGKILL"),
        ("os._exit(0)", "time.sleep(600)", 1, "rank 1 exited abruptly"),
        ("sys.exit()", "print(x)", 1, "waiting for rank 1, which has finished"),
    ],
    ids=["raises", "exits", "dies", "vanishes", "leaves"],
)
def test_one_rank_failing_ends_the_job(tmp_path, fault, others, status, message):
    body = "say('pid', subprocess.Popen(['sleep', '600']).pid)\nx.sum().item()\n"
    done = launch(2, script(tmp_path, f"{body}if rank == 1: {fault}\n{others}"))
    assert done.returncode == status and done.stderr.count(message) == 1
    assert done.stderr.count("Rank 1 exited early") == (fault == "sys.exit()")
    assert_gone(done.stdout)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_ending_the_launcher_ends_the_ranks(tmp_path, number):
    with subprocess.Popen(command(2, script(tmp_path, "time.sleep(600)")), stdout=subprocess.PIPE, text=True) as job:
        output = job.stdout.readline() + job.stdout.readline()
        job.send_signal(number)
        assert job.wait(30) != 0
    assert_gone(output)


@pytest.mark.parametrize(
    "flags", ["--nnodes=0", "--node_rank=1", "--master_port=70000", "--logdir=a", "--no_python -m", "--timeout=nan"]
)
def test_bad_flags_are_refused(flags, capsys):
    with pytest.raises(SystemExit):
        parse([*flags.split(), __file__])
    assert f"error: {flags.split()[0].partition('=')[0]} " in capsys.readouterr().err
