"""Jobs that `mpiexec` or a scheduler starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fluvial.distributed import env
from tests.distributed.launching import assert_gone, said, script

# Set FLUVIAL_TEST_MPIEXEC to try another MPI's.
MPIEXEC = os.environ.get("FLUVIAL_TEST_MPIEXEC", str(Path(sys.executable).with_name("mpiexec"))).split()
SBATCH = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_LOCALID": "0"}
SRUN = {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "1", "SLURM_STEP_NUM_NODES": "2"}


def mpiexec(*arguments):
    if not os.path.exists(MPIEXEC[0]):
        pytest.skip("there is no mpiexec beside Python")
    command = [*MPIEXEC, "-n", "2", sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL)


def test_mpiexec_runs_a_job(tmp_path):
    done = mpiexec(script(tmp_path, "say(rank, flow.env.get_local_rank(), flow.env.get_node_size(), x.sum().item())"))
    assert done.returncode == 0 and said(done.stdout) == ["0 0 1 4.0", "1 1 1 4.0"]


def test_an_exception_ends_the_job(tmp_path):
    done = mpiexec(script(tmp_path, "1 / (1 - rank)\ntime.sleep(600)"))
    assert done.returncode and done.stderr.count("ZeroDivisionError") == done.stderr.count("Traceback") == 1
    assert_gone(done.stdout)


@pytest.mark.parametrize("fault,message", [("1 / 0", "ZeroDivisionError"), ("exit()", "which has finished")])
def test_so_does_an_end_before_mpi_has_started(fault, message):
    meet = "f.ones(2, placement=f.placement.all('cpu'), sbp=f.sbp.split(0)).tolist()"
    done = mpiexec("-c", f"import fluvial as f\n{fault} if f.env.get_rank() else {meet}")
    assert done.returncode and done.stderr.count(message) == 1


@pytest.mark.parametrize(
    "variables,place",
    [
        (SBATCH, (0, 1, 0, 1)),
        (SRUN, (3, 4, 1, 2)),
        (SRUN | {"PMI_RANK": "3", "PMI_SIZE": "4"}, (3, 4, 1, 2)),
        (SRUN | {"PMI_RANK": "5", "PMI_SIZE": "8", "MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "3"}, (5, 8, 2, None)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": "999"}, (0, 1, 0, 1)),
    ],
    ids=["sbatch", "srun", "srun with PMI", "mpiexec in a job", "subprocess"],
)
def test_the_place_is_read_from_the_variables(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", dict(variables))
    assert env._find_place() == place
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert env._find_place() == (0, 1, 0, 1)


def test_a_library_that_does_not_see_the_schedulers_ranks_is_refused():
    command = [sys.executable, "-c", "import fluvial; fluvial.placement.all('cpu')"]
    done = subprocess.run(command, env=os.environ | SRUN | {"UCX_TLS": "self,sm"}, capture_output=True, text=True)
    assert done.returncode and "started 4 ranks, but the MPI library sees 1" in done.stderr
