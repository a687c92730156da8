"""Small random models give PyTorch's outputs, gradients and greedy tokens. FLUVIAL_ALL_ARCHITECTURES=1 runs all."""

import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from tests.aliases import architectures
from tests.aliases.test_libraries import TIMM, WITH_TORCHVISION

FAMILIES = {
    "experts and windows": "mixtral qwen3_moe deepseek_v3 gemma2 gemma3_text",
    "state spaces": "mamba falcon_mamba jamba",
    "initialised by PyTorch's own layers": "siglip_vision_model",
    "encoders": "deberta-v2 modernbert longformer",
    "images and sound": "swin convnext segformer dinov2 clip wav2vec2",
}


def run(*arguments, paths=()):
    paths = os.pathsep.join([*paths, str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


def test_one_of_each_family(tmp_path):
    choose = random.Random(0).choice
    with warnings.catch_warnings(action="ignore"):
        for name in (choose(names.split()) for names in FAMILIES.values()):
            architectures.record(name, tmp_path / name)
    assert run("-m", "fluvial.mock", architectures.__file__, tmp_path) == "5 of 5 match"


@pytest.mark.skipif(os.environ.get("FLUVIAL_ALL_ARCHITECTURES", "0") == "0", reason="set FLUVIAL_ALL_ARCHITECTURES=1")
def test_all_that_pytorch_can_run(tmp_path):
    recorded = run("-c", WITH_TORCHVISION, architectures.__file__, tmp_path, paths=[str(TIMM)])
    assert int(recorded.split()[0]) > 350
    print(run("-m", "fluvial.mock", architectures.__file__, tmp_path, paths=[str(TIMM)]))
