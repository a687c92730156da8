"""Checkpoints, and copies of tensors."""

import copy
import io
import json
import math
import os
import pickle
import tempfile
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import pytest
import safetensors.numpy
import safetensors.torch
import torch

import fluvial as flow
from fluvial.ir.dtypes import BY_NAME

VERSION_1 = Path(__file__).parent / "data" / "checkpoint_version_1.safetensors"


def everything():
    """One of each thing that version 1 of the format holds."""
    weight = flow.nn.Parameter(flow.arange(6.0).view(2, 3))
    return {
        "model": OrderedDict(weight=weight, tied=weight, detached=weight.detach()),
        "model.weight": flow.tensor([1.5], dtype=flow.bfloat16),
        "__metadata__": flow.tensor(1 + 2j, dtype=flow.complex128),
        7: [None, True, 2**70, 1.0, -0.0, -math.inf, math.nan, 1j, "é\ud800", ()],
        (1, "a"): (flow.zeros(0, 2), flow.ones(1, requires_grad=True), {"tensor": {}}),
    }


def saved(obj):
    flow.save(obj, file := io.BytesIO())
    return file.getvalue()


def round_trip(obj):
    return flow.load(io.BytesIO(saved(obj)))


def rewritten(content, edit=lambda header: None, padding=0):
    end = 8 + int.from_bytes(content[:8], "little")
    edit(header := json.loads(content[8:end]))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    return len(text).to_bytes(8, "little") + text + content[end:]


@pytest.mark.parametrize("get", [lambda: flow.load(VERSION_1), lambda: round_trip(everything())])
def test_structure_and_ties_come_back(get):
    loaded = get()
    assert repr(loaded) == repr(everything())
    model = loaded["model"]
    assert model["weight"] is model["tied"] and model["weight"].data_ptr() == model["detached"].data_ptr()


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_every_dtype_and_layout(dtype, tmp_path):
    x = flow.arange(24).view(2, 3, 4).to(dtype)
    views = [x, x.permute(2, 0, 1), x[1, :, ::2], x[1, 2, 3], x[0, 0].expand(2, 4), x[:0]]
    flow.save(views, tmp_path / "file")
    for loaded, view in zip(flow.load(tmp_path / "file"), views, strict=True):
        assert (loaded.dtype, loaded.shape, loaded.tolist()) == (dtype, view.shape, view.tolist())
        loaded.zero_()


@pytest.mark.parametrize("obj", [None, 3, "text", [], {}, flow.ones(2)], ids=str)
def test_anything_may_be_the_root(obj):
    assert repr(round_trip(obj)) == repr(obj)


def test_other_tools_open_a_state_dict(tmp_path):
    ours, theirs = (lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.BatchNorm1d(3)) for lib in (flow, torch))
    flow.save(ours.state_dict(), tmp_path / "file")
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "file"))
    assert theirs[0].weight.tolist() == ours[0].weight.tolist()


@pytest.mark.parametrize("padding", [0, 1, 2])
def test_files_from_elsewhere_open(padding, tmp_path):
    tensors = {"a": torch.randn(3, 2), "b": torch.randn(5).bfloat16(), "c": torch.tensor(True)}
    (tmp_path / "file").write_bytes(rewritten(safetensors.torch.save(tensors), padding=padding))
    loaded = flow.load(str(tmp_path / "file"))
    assert {key: x.tolist() for key, x in loaded.items()} == {key: x.tolist() for key, x in tensors.items()}
    assert loaded["b"].dtype is flow.bfloat16 and loaded["a"].data_ptr() % 4 == 0


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[:-1], "damaged"),
        (lambda content: content[:-1] + b"\x01", "checksum"),
        (lambda content: content.replace(b"epoch", b"epocH"), "checksum"),
        (lambda content: rewritten(content, lambda header: header["x"].update(dtype="I32")), "checksum"),
        (lambda content: pickle.dumps(1), "pickle"),
        (lambda content: rewritten(content, lambda h: h["__metadata__"].update({"fluvial.version": "2"})), "Upgrade"),
    ],
)
def test_a_bad_file_is_named(spoil, complaint, tmp_path):
    (tmp_path / "spoiled").write_bytes(spoil(saved({"epoch": 1, "x": flow.ones(2)})))
    with pytest.raises(RuntimeError, match=f"spoiled'.*{complaint}"):
        flow.load(tmp_path / "spoiled")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    flow.save(1, tmp_path / "file")
    with pytest.raises(TypeError, match="a.0 is a Tanh.*state_dict"):
        flow.save({"a": [flow.nn.Tanh()]}, tmp_path / "file", format="safetensors")

    def run_out_of_space(arrays, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError("no space left")

    monkeypatch.setattr(safetensors.numpy, "save_file", run_out_of_space)
    with pytest.raises(OSError, match="no space"):
        flow.save(2, tmp_path / "file")
    assert flow.load(tmp_path / "file") == 1 and os.listdir(tmp_path) == ["file"]


def test_saving_keeps_links_and_permissions(tmp_path):
    (tmp_path / "usual").touch()
    flow.save(1, tmp_path / "file")
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "usual").stat().st_mode
    (tmp_path / "file").chmod(0o640)
    (tmp_path / "link").symlink_to("file")
    flow.save(2, tmp_path / "link")
    assert flow.load(tmp_path / "file") == 2 and (tmp_path / "file").stat().st_mode & 0o777 == 0o640


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError):
        flow.load(tmp_path / "absent")
    with pytest.raises(RuntimeError, match="absent"):
        flow.save(1, tmp_path / "absent" / "file")
    with pytest.raises(IsADirectoryError):
        flow.save(1, tmp_path)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copied_views_share_memory_with_each_other_only(duplicate):
    base = flow.arange(6).view(2, 3).bfloat16()
    whole, column, ghost = duplicate([base, base[:, 1], flow.ones(2, device="meta")])
    column.zero_()
    assert whole.tolist() == [[0, 0, 2], [3, 0, 5]] and base[1, 1] == 4 and ghost.is_meta


def test_a_deep_copy_takes_the_gradient_along():
    x = flow.ones(2, requires_grad=True)
    x.sum().backward()
    twin = copy.deepcopy(x)
    twin.sum().backward()
    assert (x.grad.tolist(), twin.grad.tolist()) == ([1, 1], [2, 2])


def test_a_format_that_nobody_asked_for_loses_nothing():
    (tagged := flow.ones(1)).note = "kept"
    (cycle := []).append(cycle)
    for obj in Counter("aab"), defaultdict(list, a=[1]), flow.Size([2]), cycle:
        assert repr(flow.load(io.BytesIO(saved(obj)), weights_only=False)) == repr(obj)
    assert round_trip(tagged).note == "kept"


def test_a_file_that_has_only_a_descriptor(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        flow.save([1], f"/dev/fd/{file.fileno()}")
        assert flow.load(file) == [1] and not list(tmp_path.iterdir())


def test_a_protected_file_is_not_replaced(tmp_path, monkeypatch):
    flow.save([1], path := tmp_path / "kept")
    path.chmod(0o444)
    if not os.geteuid():  # root may write to anything
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match="kept"):
        flow.save([2], path)
    assert flow.load(path) == [1]


def test_a_scalar_loads_from_one_element():
    norm = flow.nn.BatchNorm1d(2)
    norm.load_state_dict(norm.state_dict() | {"num_batches_tracked": flow.tensor([4])})
    assert norm.num_batches_tracked.tolist() == 4
