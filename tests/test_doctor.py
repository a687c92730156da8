import os
import subprocess
import sys

import fluvial as flow
from fluvial.doctor import _kernel_cache


def doctor(**environment):
    command = [sys.executable, "-m", "fluvial.cli", "doctor"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    return done.returncode, {line[:17].strip(): line[17:] for line in done.stdout.splitlines()}


def test_it_describes_the_machine_and_passes_its_checks():
    status, found = doctor(OMP_NUM_THREADS="3")
    assert status == 0 and all(found[f"test: {name}"].startswith("ok") for name in ("eager", "compiled", "two ranks"))
    assert found["fluvial"].startswith(flow.__version__) and found["threads"].startswith("3,")
    assert "MPI" in found["MPI"] and "llvmlite 0." in found["dependencies"]
    assert {"instruction set", "CUDA", "kernel cache"} < found.keys()


def test_it_reports_a_fault_and_goes_on():
    status, found = doctor(FLUVIAL_ISA="abacus")
    assert status == 1 and "FLUVIAL_ISA is 'abacus'" in found["instruction set"]
    assert found["test: eager"].startswith("FAILED") and "MPI" in found["MPI"]


def test_it_notices_a_cache_folder_that_cannot_be_made(monkeypatch):
    monkeypatch.setenv("FLUVIAL_CACHE_DIR", f"{__file__}/kernels")
    assert "cannot be written to" in _kernel_cache()
