"""PyTorch's own file format, in both directions."""

import argparse
import collections
import gzip
import io
import os
import pickle
import random
import subprocess
import sys
import zipfile

import pytest
import torch

import fluvial as flow
from fluvial.ir.dtypes import BY_NAME

FORMATS = pytest.mark.parametrize("is_zip", [True, False])


def everything(library):
    base = library.arange(12.0).view(3, 4)
    tagged = library.nn.Parameter(library.ones(2), requires_grad=False)
    tagged.note = "kept"
    return {
        "views": [base, base.t(), base[1, 1:], base[0, 0].expand(2), base[:0]],
        "dtypes": {name: library.arange(3).to(getattr(library, name)) for name in BY_NAME},
        "parameters": collections.OrderedDict(plain=library.nn.Parameter(library.ones(2)), tagged=tagged),
        "others": (library.Size([2]), library.int8, library.device("cpu"), {1}, b"\xff", 1j, 2**70, None, "é"),
        "meta": library.empty(2, 3, device="meta"),
    }


def described(value):
    if isinstance(value, flow.Tensor | torch.Tensor):
        facts = type(value).__name__, value.dtype, value.shape, value.stride(), value.requires_grad, vars(value)
        return described((*facts, None if value.is_meta else value.tolist()))
    if isinstance(value, dict | list) or type(value) is tuple:
        return type(value), [described(item) for item in (value.items() if isinstance(value, dict) else value)]
    return repr(value).replace("fluvial", "torch")


def by_pytorch(obj, is_zip=True):
    torch.save(obj, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    return io.BytesIO(file.getvalue())


def assert_whole(loaded):
    assert described(loaded) == described(everything(torch))
    base, transposed, *_ = loaded["views"]
    base[0, 1] = -1
    assert transposed[1, 0] == -1


@FORMATS
def test_pytorchs_files_open(is_zip):
    saved = everything(torch)
    assert_whole(flow.load(by_pytorch(saved, is_zip)))


@pytest.mark.parametrize("library", [flow, torch])
@pytest.mark.parametrize("mmap", [False, True])
def test_our_files_open_in_both(library, mmap, tmp_path):
    flow.save(everything(flow), tmp_path / "file.pt")
    for _ in range(2):  # the write of the first round does not reach a mapped file
        loaded = library.load(tmp_path / "file.pt", mmap=mmap, weights_only=True)
        assert not mmap or loaded["views"][0].data_ptr() % 64 == 0
        assert_whole(loaded)


@FORMATS
def test_lazy_conjugates_are_resolved(is_zip):
    x = torch.tensor([1 + 2j, 3j])
    loaded = flow.load(by_pytorch([x, x.conj(), x.conj()[1:]], is_zip))
    assert [x.tolist() for x in loaded] == [[1 + 2j, 3j], [1 - 2j, -3j], [-3j]]
    assert loaded[2].data_ptr() == loaded[1][1].data_ptr()  # or else a small file could ask for any number of copies
    assert flow.load(by_pytorch(x.conj(), is_zip), "meta").shape == (2,)


def test_training_state_moves_between_the_libraries(tmp_path):
    def trained(library, steps, path=None):
        model = library.nn.Sequential(library.nn.Linear(2, 3), library.nn.BatchNorm1d(3))
        optimizer = library.optim.Adam(model.parameters(), lr=0.1)
        if path:
            saved = library.load(path)
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
        for _ in range(steps):
            optimizer.zero_grad()
            model(library.arange(8.0).view(4, 2).sin()).exp().sum().backward()
            optimizer.step()
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    for library in flow, torch:
        library.save(trained(library, 2), tmp_path / "run.pth")
        ours, theirs = (trained(other, 2, tmp_path / "run.pth")["model"]["0.weight"] for other in (flow, torch))
        flow.testing.assert_close(ours.numpy(), theirs.numpy(), rtol=1e-3, atol=1e-4)


def test_whole_modules_need_trust_and_never_import_pytorch(tmp_path):
    layers = torch.nn.Conv2d(1, 2, 2), torch.nn.BatchNorm2d(2), torch.nn.ReLU(), torch.nn.Flatten()
    model = torch.nn.Sequential(*layers).eval()
    torch.save(model, tmp_path / "model.pt")
    with pytest.raises(pickle.UnpicklingError, match="Sequential.*weights_only=False"):
        flow.load(tmp_path / "model.pt")
    program = f"""
import io, sys, fluvial as flow
flow.save(flow.load({str(tmp_path / "model.pt")!r}, weights_only=False), file := io.BytesIO())
assert b"fluvial.nn.modules" not in file.getvalue().replace(b"modules.changes", b"") and "torch" not in sys.modules
print(flow.load(io.BytesIO(file.getvalue()), weights_only=False)(flow.ones(1, 1, 2, 2)).sum().item())
"""
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True).stdout
    assert float(printed) == pytest.approx(model(torch.ones(1, 1, 2, 2)).sum().item(), abs=1e-5)


def test_chosen_classes_can_be_allowed():
    with flow.serialization.safe_globals([argparse.Namespace]):
        assert flow.load(by_pytorch(argparse.Namespace(lr=3))).lr == 3
    with pytest.raises(pickle.UnpicklingError):
        flow.load(by_pytorch(argparse.Namespace(lr=3)))


class Reduces:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


REBUILD, (STORAGE, *_) = torch.ones(2).__reduce_ex__(2)
VIEW = STORAGE, 0, (2,), (1,), False, {}


@FORMATS
def test_a_file_runs_no_code(is_zip, tmp_path):
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        flow.load(by_pytorch(Reduces(os.mkdir, (str(tmp_path / "made"),)), is_zip))
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "obj",
    [
        Reduces(REBUILD, (STORAGE, 0, (3,), (1,), False, {})),
        Reduces(REBUILD, (STORAGE, 2**40, (2,), (1,), False, {})),
        Reduces(REBUILD, (STORAGE, 1, (2,), (-1,), False, {})),
        Reduces(REBUILD, (STORAGE, 0, (1,), (2**64,), False, {})),
        Reduces(REBUILD, VIEW, (None, {"_offset": 2**40})),
        Reduces(torch._tensor._rebuild_from_type_v2, (REBUILD, torch.Tensor, VIEW, {"_rewrites": "x"})),
        Reduces(bytearray, (2**40,)),
        Reduces(set, (torch.ones(1).expand(2**40),)),
        Reduces(torch.Tensor, (2**40,)),
    ],
)
def test_a_file_cannot_reach_beyond_itself(obj):
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match="^load: "):
        flow.load(by_pytorch(obj))


@FORMATS
def test_damage_is_an_ordinary_error(is_zip):
    content, rng = by_pytorch({"x": torch.ones(5), "y": [1.5, "text"]}, is_zip).getvalue(), random.Random(0)
    for length in range(0, len(content), 7):
        with pytest.raises((RuntimeError, pickle.UnpicklingError), match="^load: "):
            flow.load(io.BytesIO(content[:length]))
    for _ in range(300):
        spoiled = bytearray(content)
        spoiled[rng.randrange(len(spoiled))] = rng.randrange(256)
        try:
            loaded = flow.load(io.BytesIO(spoiled))
        except (RuntimeError, pickle.UnpicklingError):
            continue
        assert not is_zip or loaded["x"].tolist() == [1] * 5  # the old format has no checksum


def test_a_newer_version_is_refused(tmp_path):
    with zipfile.ZipFile(by_pytorch(1)) as source, zipfile.ZipFile(tmp_path / "zip", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, b"11\n" if name.endswith("/version") else source.read(name))
    (tmp_path / "old").write_bytes(by_pytorch(1, False).getvalue().replace(b"M\xe9\x03", b"M\xea\x03"))
    for name, version in ("zip", 11), ("old", 1002):
        with pytest.raises(RuntimeError, match=f"{name}': it has version {version}.*Upgrade"):
            flow.load(tmp_path / name)


def test_map_location():
    original, moved = by_pytorch(torch.ones(2)), io.BytesIO()
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(moved, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:0"))
    with pytest.raises(RuntimeError, match="cuda:0.*map_location='cpu'"):
        flow.load(io.BytesIO(moved.getvalue()))
    for where in "cpu", flow.device("cpu"), {"cuda:0": "cpu"}, lambda storage, location: storage:
        assert flow.load(io.BytesIO(moved.getvalue()), where).tolist() == [1, 1]
    assert flow.load(io.BytesIO(moved.getvalue()), "meta").is_meta


def test_sparse_tensors_and_torchscript_are_refused():
    torch.jit.save(torch.jit.script(torch.nn.ReLU()), script := io.BytesIO())
    for file in by_pytorch(torch.eye(2).to_sparse()), io.BytesIO(script.getvalue()):
        with pytest.raises(NotImplementedError):
            flow.load(file)


HUGE, ATTRIBUTES = torch.ones(1).expand(2**40), {f"a{number}": 0 for number in range(10**3)}


@pytest.mark.parametrize(
    "obj",
    [
        Reduces(REBUILD, (STORAGE, 0, HUGE, (1,), False, {})),
        Reduces(REBUILD, VIEW, None, None, iter([(0, 1)])),
        Reduces(collections.OrderedDict, ([HUGE],)),
        Reduces(collections.OrderedDict, (), {"extend": bytearray}),
        [Reduces(bytearray, arguments) for arguments in [(bytes(10**4),)] * 10**3],
        [Reduces(collections.OrderedDict, (), ATTRIBUTES) for _ in range(10**3)],
        [Reduces(torch._tensor._rebuild_from_type_v2, (REBUILD, torch.Tensor, VIEW, ATTRIBUTES)) for _ in range(10**3)],
    ],
)
def test_a_file_cannot_ask_for_more_than_its_size_justifies(obj):
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match="^load: "):
        flow.load(by_pytorch(obj))


@pytest.mark.parametrize("steps", [pickle.TUPLE1 * 10**6, (pickle.DUP + pickle.TUPLE2) * 60], ids=["deep", "shared"])
def test_a_key_that_python_could_not_hash_is_refused(steps):
    with pytest.raises(pickle.UnpicklingError, match="^load: "):
        flow.load(io.BytesIO(b"\x80\x02}N" + steps + b"Ns."))


def test_a_lazily_negated_tensor_stays_expanded():
    loaded = flow.load(by_pytorch(Reduces(REBUILD, (STORAGE, 0, (2**40,), (0,), False, {}, {"neg": True}))))
    assert (len(loaded), loaded[5].item()) == (2**40, -1)


@pytest.mark.parametrize("library", [flow, torch])
def test_the_old_format_can_be_written(library):
    file = io.BytesIO()
    for length in 2, 3:
        flow.save({"x": flow.arange(length)[1:]}, file, _use_new_zipfile_serialization=False)
    file.seek(0)
    assert [library.load(file)["x"].tolist() for _ in range(2)] == [[1], [1, 2]]


@pytest.mark.parametrize("library", [flow, torch])
def test_an_allowed_layer_loads_under_either_name(library):
    library.save(library.nn.Linear(1, 2), file := io.BytesIO())
    with flow.serialization.safe_globals([flow.nn.Linear]):
        assert flow.load(io.BytesIO(file.getvalue()))(flow.ones(1)).shape == (2,)


def test_a_class_that_has_moved_is_not_called_damage(monkeypatch):
    file = by_pytorch(argparse.Namespace())
    monkeypatch.delattr(argparse, "Namespace")
    with pytest.raises(AttributeError, match="Namespace"):
        flow.load(file, weights_only=False)


@pytest.mark.parametrize("opener,mode", [(gzip.open, "wb"), (open, "ab")])
def test_a_stream_that_cannot_seek_back(opener, mode, tmp_path):
    with opener(tmp_path / "x.pt", mode) as file:
        flow.save(flow.arange(3), file, format="pt")
    for library in flow, torch:
        with opener(tmp_path / "x.pt", "rb") as file:
            assert library.load(io.BytesIO(file.read())).tolist() == [0, 1, 2]
