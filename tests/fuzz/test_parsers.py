"""A seeded sample of the fuzzing. `FLUVIAL_FUZZ_ROUNDS` sets how many files each parser gets."""

import os
import subprocess
import sys

from tests.distributed.launching import ROOT


def test_a_damaged_file_gives_a_value_or_an_error_that_names_it(tmp_path):
    command = sys.executable, "-m", "tests.fuzz", tmp_path, os.environ.get("FLUVIAL_FUZZ_ROUNDS", "100")
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=ROOT)
    assert done.returncode == 0 and "refused" in done.stdout, done.stdout + done.stderr
