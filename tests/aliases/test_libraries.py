"""Third-party libraries give the same results on the alias as on PyTorch. FLUVIAL_PRETRAINED=1 adds real models."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers

from tests.aliases.programs import PROGRAMS

SCRIPT, TIMM = Path(__file__).with_name("programs.py"), Path(sys.prefix, "timm")  # scripts/setup puts it there
# The torchvision wheel lacks its compiled ops beside PyTorch's CPU build, and insists on these two.
WITH_TORCHVISION = """
import runpy, sys, torch
for name in () if torch.version.cuda else ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
CHOSEN = [name for name in PROGRAMS if os.environ.get("FLUVIAL_PRETRAINED", "0") != "0" or "pretrained" not in name]


def outcomes(prefix, output, names, with_timm):
    paths = [str(TIMM)] * with_timm + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    command = [sys.executable, *prefix, SCRIPT, output.parent, output, *names]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    )
    assert done.returncode == 0, done.stderr
    return pickle.loads(output.read_bytes())


@pytest.mark.parametrize("with_timm", [False, True], ids=["transformers", "timm"])
def test_programs_give_pytorchs_results(with_timm, tmp_path):
    if with_timm and not TIMM.exists():
        pytest.skip(f"timm is not in {TIMM}")
    names = [name for name in CHOSEN if with_timm == name.endswith(("timm", "timm_models", "detr"))]
    expected = outcomes(["-c", WITH_TORCHVISION] * with_timm, tmp_path / "torch", names, with_timm)
    got = outcomes(["-m", "fluvial.mock"], tmp_path / "alias", names, with_timm)
    for name in names:
        assert isinstance(expected[name], dict), expected[name]
        assert isinstance(got[name], dict), got[name]
        for key, theirs in expected[name].items():
            if np.asarray(theirs).dtype.kind == "f":
                np.testing.assert_allclose(got[name][key], theirs, rtol=0, atol=1e-3, err_msg=f"{name}: {key}")
            else:
                np.testing.assert_array_equal(got[name][key], theirs, err_msg=f"{name}: {key}")
    if not with_timm:
        saved = (transformers.AutoModel.from_pretrained(tmp_path / f"{side}.saved") for side in ("alias", "torch"))
        assert all(a.equal(b) for a, b in zip(*(model.parameters() for model in saved), strict=True))
