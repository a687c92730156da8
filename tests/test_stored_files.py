"""What an earlier release has stored still opens, and what this one stores names nothing that may move."""

import io
import pickle
import pickletools
import pkgutil
import shutil
import sys
import zipfile

import pytest
import torch

import fluvial as flow
from fluvial import nn
from fluvial.optim.lr_scheduler import LRScheduler
from fluvial.serialization import pickled
from fluvial.serialization.paths import stable_path
from tests import stored
from tests.test_pt_files import described


@pytest.mark.parametrize("library", [flow, torch])
def test_the_tensors_in_a_pt_file(library):
    loaded = library.load(stored.PYTORCH_FILE, weights_only=True)
    assert described(loaded) == described(stored.tensors())
    loaded["model"]["column"].zero_()
    assert loaded["model"]["base"].tolist() == [[0, 0, 2], [3, 0, 5]]


@pytest.mark.parametrize(
    "load", [lambda: flow.load(stored.OBJECTS, weights_only=False), lambda: pickle.loads(stored.PICKLE.read_bytes())]
)
def test_whole_objects_go_on_training(load):
    loaded, made = load(), stored.objects()
    assert repr(loaded["model"]) == repr(made["model"]) and described(loaded["tensors"]) == described(made["tensors"])
    for _ in range(2):
        assert stored.take_step(loaded) == pytest.approx(stored.take_step(made), rel=1e-3)
    assert loaded["schedule"].get_last_lr() == [0.0125]
    assert flow.rand(2, generator=loaded["generator"]).equal(flow.rand(2, generator=made["generator"]))


def test_a_run_of_version_1_resumes(tmp_path):
    resumed, unbroken = stored.trainer(shutil.copytree(stored.RUN, tmp_path / "old"), 4), stored.trainer(tmp_path, 4)
    assert resumed.resume() and resumed.step == 2
    assert flow.load(stored.RUN / "final")["best"] == pytest.approx(6.428, abs=1e-3)
    resumed.train(), unbroken.train()
    flow.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict())
    flow.testing.assert_close(resumed.optimizer.state_dict()["state"], unbroken.optimizer.state_dict()["state"])


def paths_in(content):
    """Of fluvial's classes and functions, as globals or as strings."""
    texts = [argument for _, argument, _ in pickletools.genops(content) if isinstance(argument, str)]
    return {text.replace(" ", ":") for text in texts if text.startswith("fluvial")}


def is_stable(path):
    module, _, name = path.partition(":")
    if module == pickled.__name__:
        return hasattr(pickled, name)
    found = flow
    for part in [*module.split(".")[1:], name]:
        if part not in found.__all__:
            return False
        found = getattr(found, part)
    return True


def basics():
    x = flow.ones(2)
    layers = nn.TransformerEncoderLayer(4, 2), nn.LSTM(1, 1), nn.Embedding(2, 2), flow.vision.transforms.ToTensor()
    return stored.objects(), layers, nn.Buffer(x), x.untyped_storage(), flow.optim.AdamW([x])


def rarities():
    norms, models = nn.utils.parametrizations, flow.models
    wrappers = norms.weight_norm, norms.spectral_norm, norms.orthogonal, nn.utils.weight_norm, nn.utils.spectral_norm
    return [
        [wrap(nn.Linear(2, 2)) for wrap in (*wrappers, flow.compile, lambda x: flow.compile(x, static=True))],
        (nn.LazyLinear(1), models.GPT(models.GPTConfig(4, 4, 1, 1, 4)), flow.distributions.Normal(0.0, 1.0)),
        (flow.GradScaler("cpu"), flow.sbp.split(0), flow.placement.all("cpu"), flow.channels_last, flow.strided),
        (flow.ones(2).max(0), flow.relu, flow.linalg.norm, nn.functional.gelu),
    ]


def test_save_names_only_stable_paths():
    flow.save([basics(), rarities()], file := io.BytesIO())
    paths = paths_in(zipfile.ZipFile(file).read("archive/data.pkl"))
    assert "fluvial.models:GPT" in paths and not [path for path in paths if not is_stable(path)]
    assert flow.load(io.BytesIO(file.getvalue()), weights_only=False)[1][1][0](flow.ones(3)).shape == (1,)


def test_pickle_names_only_stable_paths():
    paths = paths_in(pickle.dumps(basics(), 2))
    assert "fluvial.nn:Linear" in paths and not [path for path in paths if not is_stable(path)]


def test_each_internal_name_leads_to_where_it_is_defined():
    for name, place in pickled.INTERNALS.items():
        found = getattr(pickled, name)
        assert f"{found.__module__}:{found.__name__}" == place


def test_every_layer_optimizer_and_scheduler_has_a_stable_path():
    def concrete(kind):
        return [kind] if not kind.__subclasses__() else [x for child in kind.__subclasses__() for x in concrete(child)]

    for namespace in "models", "parallel", "vision.ops", "vision.transforms", "extras.optim", "extras.quantization":
        pkgutil.resolve_name(f"fluvial.{namespace}")
    kinds = [kind for base in (nn.Module, flow.optim.Optimizer, LRScheduler) for kind in concrete(base)]
    # Those that are made for one object, as for a parametrized one, are not in their module.
    defined = [kind for kind in kinds if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind]
    own = [kind for kind in defined if kind.__module__.startswith("fluvial.") and ".mock." not in kind.__module__]
    assert len(own) > 100 and not [kind for kind in own if stable_path(kind) is None]
