"""Checkpoints of global tensors: sharded ones, and those that one rank writes and reads."""

import json
import os
import shutil
import tempfile
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors

import fluvial as flow
from fluvial.serialization import files
from fluvial.serialization.sharded import reading, writing
from tests.distributed.on_ranks.layouts import (
    ALL,
    ALL_BUT_FIRST,
    GRID,
    LAST,
    RANK,
    REVERSED,
    WORLD,
    B,
    P,
    S,
    assert_close,
    counting,
    held_bytes,
    sample,
    spread,
)
from tests.distributed.on_ranks.training import Step, adam, batch, eager_step, local_losses, network

END = WORLD - 1
LAYOUTS = [
    (S(0), ALL), (S(1), REVERSED), (B, ALL), (P, ALL), (S(1), ALL_BUT_FIRST), (B, LAST), ([S(0), S(0)], GRID),
    ([P, S(1)], GRID),
]  # fmt: skip


def on_first_rank(action):
    flow.comm.barrier()
    flow.distributed.broadcast_object_list(result := [action() if RANK == 0 else None])
    return result[0]


@pytest.fixture
def folder():
    yield (made := Path(on_first_rank(tempfile.mkdtemp))) / "run"
    on_first_rank(lambda: shutil.rmtree(made))


def stored_bytes(folder):
    return sum(
        len(entry["data"]) for path in folder.glob("*/*") for _, entry in safetensors.deserialize(path.read_bytes())
    )


@pytest.mark.parametrize("shape", [(7, 5), (1, 2), (0, 3)])
def test_every_layout_loads_as_every_other(folder, shape, monkeypatch):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 32)
    whole = sample(*shape)
    flow.parallel.save([spread(whole, *layout) for layout in LAYOUTS], folder)
    assert stored_bytes(folder) == len(LAYOUTS) * whole.nbytes
    for layout in LAYOUTS:
        like = spread(np.zeros(shape), *layout)
        for x in flow.parallel.load(folder, [like] * len(LAYOUTS)):
            assert (x.placement, x.sbp) == (like.placement, like.sbp)
            assert_close(x, whole)
    for x in flow.load(folder) + flow.parallel.load(folder):
        assert x.is_local and x.tolist() == whole.tolist()


def test_dtypes_ties_views_and_plain_values_survive(folder):
    kinds = flow.bool, flow.uint16, flow.bfloat16, flow.float16, flow.complex64, flow.complex128
    weight = flow.nn.Parameter(spread(sample(4, 3), S(0)))
    state = {
        "kinds": [x.to(kind) for kind in kinds for x in (spread(np.arange(5), S(0)), flow.tensor(3))],
        "views": (weight, weight, weight.detach(), weight.t()[1:], flow.tensor(RANK)),
        "plain": {1: None, "rank": RANK, "loss": float("inf")},
    }
    flow.parallel.save(state, folder)
    flow.save(state, file := folder / "one.safetensors", global_dst_rank=END)
    for rank, loaded in (0, flow.load(folder)), (END, flow.load(file)), (END, flow.load(file, global_src_rank=0)):
        assert [(x.dtype, x.tolist()) for x in loaded["kinds"]] == [(x.dtype, x.tolist()) for x in state["kinds"]]
        first, second, detached, view, local = loaded["views"]
        assert first is second and type(first) is flow.nn.Parameter and first.requires_grad
        assert view.tolist() == weight.t()[1:].tolist()
        detached.zero_()
        assert not first.any() and local.item() == rank and loaded["plain"] == state["plain"] | {"rank": rank}


def test_no_rank_sends_reads_or_holds_more_than_its_share(folder, monkeypatch):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 2**14)
    x, blocks, read_block = flow.randn(600, 1024, placement=ALL, sbp=S(0)), [], reading.Reader._block
    monkeypatch.setattr(reading.Reader, "_block", lambda *given: blocks.append(given[1]) or read_block(*given))
    like = x.to_global(REVERSED)
    with counting() as made:
        tracemalloc.start()
        flow.parallel.save(x, folder)
        loaded, peak = flow.parallel.load(folder, like), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert set(made) <= {"sharded"} and peak < x.nbytes * (1 / WORLD + 0.3)
    assert {block.rank for block in blocks} == {END - RANK} and flow.equal(loaded, like)


def trainer(kind, placement, sbp, stage):
    model = network(placement, sbp)
    optimizer = adam(model.parameters())
    if kind == "graph":
        step = Step(model, optimizer)
        step.config.enable_zero(stage=stage, shard_min_size=1)
        return step, optimizer, {"graph": step}
    if stage:
        flow.parallel.enable_zero(optimizer, stage, shard_min_size=1)
    return eager_step(model, optimizer), optimizer, {"model": model, "optimizer": optimizer}


@pytest.mark.parametrize("kind,stage", [("eager", 1), ("eager", 3), ("graph", 2), ("graph", 3)])
def test_a_new_optimizer_resumes_under_zero_with_only_its_share(folder, kind, stage):
    step, _, parts = trainer(kind, REVERSED, B, 4 - stage)
    losses = [step(batch(seed, S(0), REVERSED)).item() for seed in (0, 1)]
    flow.parallel.save({name: part.state_dict() for name, part in parts.items()}, folder)
    step, optimizer, parts = trainer(kind, ALL, B, stage)
    state = flow.parallel.load(folder, like=parts)
    entries = (state.get("optimizer") or state["graph"]["System-Optimizer-0"])["state"].values()
    whole = sum(parameter.nbytes for parameter in optimizer.param_groups[0]["params"])
    assert held_bytes(entry["exp_avg"] for entry in entries) == whole / WORLD
    for name, part in parts.items():
        part.load_state_dict(state[name])
    losses += [step(batch(seed, S(0))).item() for seed in (2, 3)]
    np.testing.assert_allclose(losses, local_losses(adam), rtol=1e-7)


@pytest.mark.parametrize("name", ["run.pt", "run.safetensors"])
@pytest.mark.parametrize("make", [adam, flow.optim.Adafactor, lambda p: flow.optim.NAdam(p, flow.tensor(0.01))])
def test_one_rank_writes_and_reads_for_any_layout(folder, name, make):
    model, path = network(ALL).to_global(sbp=S(0)), folder.with_name(name)
    optimizer = make(model.parameters())
    first = [eager_step(model, optimizer)(batch(seed, B)).item() for seed in (0, 1)]
    flow.save([model.state_dict(), optimizer.state_dict()], path if RANK == END else None, global_dst_rank=END)
    for placement, sbp, options in [
        (GRID, [B, S(0)], {"global_src_rank": 0}),
        (None, B, {"global_src_rank": END}),
        (LAST, B, {"global_src_rank": 0, "map_location": ALL}),
        (ALL, B, {"map_location": GRID}),
    ]:
        weights, moments = flow.load(path if options.get("global_src_rank", RANK) == RANK else None, **options)
        there = options.get("map_location") or flow.placement("cpu", [options["global_src_rank"]])
        assert weights["0.bias"].placement == there and set(weights["0.bias"].sbp) == {B}
        model = network(GRID, [B, B]).to_global(sbp=sbp) if placement is GRID else network(placement)
        model.load_state_dict(weights)
        (optimizer := make(model.parameters())).load_state_dict(moments)
        rest = [eager_step(model, optimizer)(batch(seed, placement and sbp, placement)).item() for seed in (2, 3)]
        np.testing.assert_allclose(first + rest, local_losses(make), rtol=1e-6)


def test_one_ranks_failure_is_every_ranks_error(folder):
    x = spread(np.ones(6), S(0))
    with pytest.raises(RuntimeError, match="does not exist"):
        flow.save(x, folder / "x", global_dst_rank=END)
    with pytest.raises(FileNotFoundError):
        flow.load(folder / "x", global_src_rank=END)
    with pytest.raises(ValueError, match="global_dst_rank"):
        flow.save(x, folder, global_dst_rank=WORLD if RANK == END else 0)
    with pytest.raises(TypeError, match="object"):
        flow.parallel.save([x, object() if RANK == END else 0], folder)
    if WORLD > 1:
        with pytest.raises(RuntimeError, match="differ in"):
            flow.parallel.save({f"x{RANK}": x}, folder)
        with pytest.raises(RuntimeError, match="one folder"):
            flow.parallel.save(x, folder / str(RANK))
    flow.parallel.save({"x": x}, folder)
    with pytest.raises(RuntimeError, match=r"like\['x'\] is \[2\]"):
        flow.parallel.load(folder, {"x": x[:2]})
    with pytest.raises(RuntimeError, match="Nest `like`"):
        flow.parallel.load(folder, {"model": {"x": x}})


@pytest.mark.parametrize("rank,name", [(END, "rank-"), (0, "index")])
def test_a_failed_save_leaves_the_last_checkpoint(folder, monkeypatch, rank, name):
    def write(path, *contents, write=files.write):
        if rank == RANK and os.path.basename(path).startswith(name):
            raise OSError("the disk is full")
        write(path, *contents)

    for value in 1.0, 2.0:
        flow.parallel.save(spread(np.full(6, value), S(0)), folder)
    monkeypatch.setattr(files, "write", write)
    with pytest.raises(OSError, match="disk is full"):
        flow.parallel.save(spread(np.zeros(6), S(0)), folder)
    assert flow.parallel.load(folder).tolist() == [2] * 6 and len(os.listdir(folder)) == 2


def flip_last_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")


def link_out(path):
    path.symlink_to(path.rename(path.parents[2] / "outside"))


def edit_index(version="1", **changes):
    def edit(shard):
        with safetensors.safe_open(path := shard.parents[1] / "index.safetensors", "np") as file:
            text = json.dumps(json.loads(file.metadata()["fluvial.sharded.index"]) | changes)
        metadata = {"version": version, "index": text, "crc32": f"{zlib.crc32(text.encode()):08x}"}
        files.write(path, {}, {f"fluvial.sharded.{key}": value for key, value in metadata.items()})

    return edit


@pytest.mark.parametrize(
    "damage,kind,text",
    [
        (os.remove, FileNotFoundError, f"rank-{END}.safetensors' is missing"),
        (flip_last_byte, RuntimeError, f"rank-{END}.safetensors' is damaged"),
        (lambda path: os.truncate(path, 20), RuntimeError, f"rank-{END}.safetensors' is damaged"),
        (link_out, RuntimeError, "leads out"),
        (lambda path: flip_last_byte(path.parents[1] / "index.safetensors"), RuntimeError, "index.* is damaged"),
        (edit_index("2"), RuntimeError, "version 2.* Upgrade"),
        (edit_index(shards=".."), RuntimeError, "index.* is damaged"),
        (edit_index(structure={"tensor": {"name": "other"}}), RuntimeError, "index.* is damaged"),
        (edit_index(tensors={"tensor": {"dtype": "int8", "shape": [6], "blocks": []}}), RuntimeError, "add up"),
    ],
)
def test_damage_is_named_on_every_rank(folder, damage, kind, text):
    flow.parallel.save(x := spread(np.ones(6), S(0)), folder)
    on_first_rank(lambda: damage(next(folder.glob(f"*/rank-{END}.safetensors"))))
    for load in flow.load, lambda folder: flow.parallel.load(folder, x):
        with pytest.raises(kind, match=text):
            load(folder)
