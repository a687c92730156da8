"""Runs the tests in `on_ranks` on several ranks. With FLUVIAL_ALL_OPS=1, all of them run on 2, 3 and 4, and the
mixed plans on 8.
"""

import pytest

from tests.distributed.launching import launch
from tests.ops.checks import RUNS_EVERYTHING

SELECTIONS = {
    2: "not (nesting and local)",
    # Uneven shares, groups that leave a rank out, and three stages.
    3: "test_global_tensors or test_conversions or test_op or test_pipeline or test_collectives or test_saving",
    # Meshes.
    4: "test_meshes or test_global_tensors or grid or holds_little or sends_no_more",
}


@pytest.mark.parametrize("ranks", [*SELECTIONS, 8] if RUNS_EVERYTHING else SELECTIONS)
def test_on_ranks(ranks):
    selection = ("mixed_plans" if ranks == 8 else "") if RUNS_EVERYTHING else SELECTIONS[ranks]
    options = "-qx", "-p", "no:cacheprovider", "-k", selection
    done = launch(
        ranks, "-m", "pytest", *options, "tests/distributed/on_ranks", timeout=None if RUNS_EVERYTHING else 900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed") == ranks
