"""Runs the tests in `on_ranks` on several ranks."""

import pytest

from tests.distributed.launching import launch

# Three ranks add uneven shares, groups that leave a rank out, and a rank without a stage.
SELECTIONS = {2: "not (nesting and local)", 3: "test_global_tensors or test_conversions"}


@pytest.mark.parametrize("ranks", SELECTIONS)
def test_on_ranks(ranks):
    options = "-qx", "-p", "no:cacheprovider", "-k", SELECTIONS[ranks]
    done = launch(ranks, "-m", "pytest", *options, "tests/distributed/on_ranks")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed") == ranks
