"""Sharded checkpoints across jobs. This file is also the program that those run."""

import os
import shutil
import signal
import sys

import numpy as np
import pytest

import fluvial as flow
from fluvial.serialization import drafts
from fluvial.serialization.sharded.index import read_index, write_index
from tests.distributed.launching import ROOT, launch


def train(folder, steps, dies=False):
    """Resumes from `folder` if there is one. Returns the losses of all steps so far."""
    flow.manual_seed(flow.env.get_rank() + steps * os.path.exists(folder))
    with flow.utils.global_view.global_mode(True, flow.placement.all("cpu"), flow.sbp.broadcast):
        model = flow.nn.Sequential(flow.nn.Linear(5, 7), flow.nn.Dropout(), flow.nn.Linear(7, 1)).double()
    parts, losses = {"model": model, "optimizer": flow.optim.Adam(model.parameters(), 0.1)}, []
    flow.parallel.enable_zero(parts["optimizer"], 3, shard_min_size=1)
    if os.path.exists(folder):
        state = flow.parallel.load(folder, like=parts)
        for name, part in parts.items():
            part.load_state_dict(state[name])
        flow.set_rng_state(state["random"])
        losses = state["losses"]
    for _ in range(steps):
        loss = model(flow.randn(8, 5, placement=flow.placement.all("cpu"), sbp=flow.sbp.split(0)).double()).square()
        loss.mean().backward()
        parts["optimizer"].step()
        parts["optimizer"].zero_grad()
        losses.append(loss.mean().item())
    if dies and flow.env.get_rank() == 1:
        drafts.flush = lambda path: os.kill(os.getpid(), signal.SIGKILL)
    state = {name: part.state_dict() for name, part in parts.items()}
    flow.parallel.save(state | {"random": flow.get_rng_state(), "losses": losses}, folder)
    return losses


def test_a_run_resumes_on_other_numbers_of_ranks_and_after_a_kill(tmp_path):
    folder = tmp_path / "resumed"
    for ranks, *options in (2,), (2, "dies"), (3,):
        done = launch(ranks, "-m", __name__, folder, *options)
        assert (done.returncode != 0) == bool(options), done.stdout + done.stderr
        assert len(list(folder.glob("shards-*"))) == 1 + len(options)
    np.testing.assert_allclose(train(folder, 2), train(tmp_path / "unbroken", 6), rtol=1e-9)


def test_version_1_opens():
    state = flow.load(ROOT / "tests/data/sharded_version_1")
    assert state["weight"].tolist() == [[0, 1, 2], [3, 4, 5]] and state["weight"].dtype is flow.bfloat16
    assert state["tied"] is state["weight"] and state["rest"] == [3, None]
    assert state["local"].dtype is flow.complex128 and state["local"].item() == 1 + 2j


def test_an_index_cannot_ask_for_more_than_the_shards_hold(tmp_path):
    index = read_index(folder := str(shutil.copytree(ROOT / "tests/data/sharded_version_1", tmp_path / "run")))
    weight = index.tensors["weight"]
    vast = weight._replace(shape=(2**25, 2**25), blocks=[weight.blocks[0]._replace(shape=[2**25, 2**25])])
    for tensors in {"weight": vast}, dict.fromkeys(map(str, range(100)), weight):
        write_index(folder, index._replace(tensors=index.tensors | tensors))
        with pytest.raises(RuntimeError, match="rank-..safetensors' is damaged.*the index expects"):
            flow.load(folder)


if __name__ == "__main__":
    train(sys.argv[1], 2, dies=len(sys.argv) > 2)
