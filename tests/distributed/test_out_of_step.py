"""Ranks that make different calls get an error that says what each was doing."""

import pytest

from fluvial.distributed.job import set_timeout
from tests.distributed.launching import launch, said, script

CAUGHT = """
def caught(function, *arguments):
    try:
        function(*arguments)
    except RuntimeError as error:
        say(rank, repr(str(error)))
one = np.ones(1)
"""


def test_mismatches_and_messages_of_the_wrong_size_raise(tmp_path):
    body = """
caught(transport.all_reduce, (0, 1), np.ones(rank + 1), np.ones(rank + 1))
for size in 1, 100_000, 2:
    transport.send(1, np.arange(size) + 5) if rank == 0 else caught(transport.receive, 0, out := np.zeros(2, int))
assert rank == 0 or out.tolist() == [5, 6]
"""
    done = launch(2, script(tmp_path, CAUGHT + body))
    assert done.returncode == 0, done.stderr
    assert (
        done.stdout.count(r"rank 0: began the all-reduce of float64[1]\n  rank 1: began the all-reduce of float64[2]")
        == 2
    )
    for size in 8, 800_000:
        assert f"expected a message of int64[2] (16 bytes) from rank 0, which sent {size} bytes" in done.stdout


def test_a_cycle_is_found_while_another_rank_is_busy(tmp_path):
    body = """
if rank == 0: transport.all_reduce((0, 1), one, one)
if rank == 1: transport.receive(0, one)
time.sleep(600)
"""
    done = launch(3, script(tmp_path, CAUGHT + body))
    assert done.returncode == 1 and "RuntimeError: deadlock" in done.stderr
    assert "rank 0: waiting for the first collective of a group, with ranks [0, 1]" in done.stderr
    assert "rank 1: waiting for the message of float64[1], with ranks [0]" in done.stderr
    assert "rank 2: no answer" in done.stderr


def test_a_slow_rank_is_no_deadlock_but_runs_into_the_timeout(tmp_path):
    body = """
time.sleep(3) if rank == 2 else transport.receive(rank + 1, one)
if rank: transport.send(rank - 1, one)
say("passed")
x.sum().item()
from fluvial.distributed.job import set_timeout
set_timeout(0.5)
print(x) if rank == 0 else time.sleep(600)
"""
    done = launch(3, script(tmp_path, CAUGHT + body))
    assert said(done.stdout) == ["passed"] * 3
    assert done.returncode == 1 and "rank 0 waited 0.5 s" in done.stderr
    assert "rank 0: waiting for the all-gather" in done.stderr and "ranks 1, 2: no answer" in done.stderr


def test_the_timeout_must_be_positive():
    with pytest.raises(ValueError, match="positive"):
        set_timeout(0)
