import argparse
import collections
import os
import pickle

import ml_dtypes
import numpy as np
import pytest

import fluvial as flow
from tests.extras import record_files as made

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
ARRAYS = {name: WEIGHT.astype(getattr(ml_dtypes, name, name)) for name in made.TYPES}
ARRAYS |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3)), "transposed": WEIGHT.T}


def saved(folder, obj, **options):
    (folder / "file").write_bytes(made.pickled(obj, **options))
    return folder / "file"


@pytest.mark.parametrize("layout", ["file", "folder", "legacy"])
def test_each_layout_keeps_dtypes_and_shapes(tmp_path, layout):
    path = tmp_path
    if layout == "file":
        widened = {"bfloat16": made.inline(WEIGHT, named="bfloat16")}
        path = saved(tmp_path, {name: made.inline(array) for name, array in ARRAYS.items()} | widened)
    else:
        state = {name: made.external(tmp_path, name, array) for name, array in ARRAYS.items()}
        (tmp_path / ("pickled_data" if layout == "folder" else "snapshot_done")).write_bytes(made.pickled(state))
    loaded = flow.load(path)
    assert loaded.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name].numpy(), array, strict=True)
    assert flow.load(path, map_location="meta")["int8"].is_meta


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_a_nested_state(tmp_path, protocol):
    weight = made.inline(WEIGHT, made.Parameter)
    model = collections.OrderedDict(weight=weight, bias=made.inline(WEIGHT[1, :2].astype(">f4")))
    model._metadata = {"": {"version": 1}}
    plain = [made.dtype(9), made.Size((2, 3)), np.float64(0.5), (None, "a")]
    loaded = flow.load(saved(tmp_path, {"model": model, "tied": weight, "plain": plain}, protocol=protocol))
    assert loaded["plain"] == [flow.float16, flow.Size([2, 3]), 0.5, (None, "a")]
    assert loaded["tied"] is loaded["model"]["weight"] and isinstance(loaded["tied"], flow.nn.Parameter)
    assert loaded["tied"].requires_grad and not loaded["model"]["bias"].requires_grad
    (layer := flow.nn.Linear(3, 2)).load_state_dict(loaded["model"])
    assert layer(flow.ones(3)).tolist() == [6, 16]


def test_bfloat16_that_was_written_as_float32(tmp_path):
    (tmp_path / "pickled_data").write_bytes(made.pickled(made.external(tmp_path, "t", WEIGHT, named="bfloat16")))
    assert flow.load(tmp_path).dtype == flow.bfloat16 and flow.load(tmp_path).tolist() == WEIGHT.tolist()


def test_no_code_runs_unless_it_is_trusted(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for obj in MakesFolder(), np.array([None]), argparse.Namespace(x=made.inline(WEIGHT)):
        with pytest.raises(pickle.UnpicklingError):
            flow.load(saved(tmp_path, obj))
    assert not (tmp_path / "ran").exists()
    assert flow.load(tmp_path / "file", weights_only=False).x.shape == (2, 3)


@pytest.mark.parametrize("path", ["../outside", "link", "{}/outside"])
def test_no_path_leads_out_of_the_folder(tmp_path, path):
    made.external(tmp_path, "outside", WEIGHT)
    (folder := tmp_path / "run").mkdir()
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "pickled_data").write_bytes(made.pickled(made.Tensor({"path": path.format(tmp_path)})))
    with pytest.raises(RuntimeError, match="leads out of the folder"):
        flow.load(folder)


def test_a_small_file_cannot_ask_for_much_memory(tmp_path):
    large = np.zeros(10_000)
    with pytest.raises(RuntimeError, match="unfolds"):
        flow.load(saved(tmp_path, [made.inline(large) for _ in range(100)]))
    made.external(tmp_path, "t", large)
    (tmp_path / "pickled_data").write_bytes(made.pickled([made.Tensor({"path": "t"}) for _ in range(100)]))
    with pytest.raises(RuntimeError, match="more than 16 tensors"):
        flow.load(tmp_path)
    (tmp_path / "t/meta").write_text("shape { dim: 1000000000000 } data_type: kFloat")
    with pytest.raises(RuntimeError, match="t/out has 80000 bytes"):
        flow.load(tmp_path)


def test_refusals(tmp_path):
    with pytest.raises(NotImplementedError, match="oneflow.nn.Linear.*state_dict"):
        flow.load(saved(tmp_path, made.Linear({})))
    with pytest.raises(RuntimeError, match="format version 2"):
        flow.load(saved(tmp_path, 1, version=2))
    (tmp_path / "model.mlir").touch()
    with pytest.raises(NotImplementedError, match="exported OneFlow graph"):
        flow.load(tmp_path)
