import importlib
import inspect
import operator
import subprocess
import sys

import pytest
import torch

import fluvial as flow
from scripts.public_names import LIST, is_ours, namespaces


def test_no_public_name_or_parameter_comes_or_goes_unannounced():
    # In a fresh process, since libraries that other tests import may add attributes to classes.
    program = "from scripts.public_names import public_names; print(*public_names(), sep='\\n')"
    listed = subprocess.check_output([sys.executable, "-c", program], cwd=LIST.parents[1], text=True)
    present, recorded = set(listed.splitlines()), set(LIST.read_text().splitlines())
    changes = [f"+ {line}" for line in present - recorded] + [f"- {line}" for line in recorded - present]
    assert not changes, "\n".join(["If these are meant, run scripts/public_names.py:", *sorted(changes)])


# These hand whatever they get to a module, a function or a library of the user's, or are there to be overridden.
PASS_ANYTHING_ON = """
    GradScaler.step autograd.Function.apply autograd.Function.backward autograd.Function.forward load
    nn.DataParallel.forward nn.Graph.build nn.Identity nn.Module.forward nn.parallel.DistributedDataParallel.forward
    nn.modules.Identity nn.modules.linear.Identity nn.modules.lazy.LazyModuleMixin
    nn.modules.lazy.LazyModuleMixin.initialize_parameters
    nn.utils.skip_init optim.swa_utils.AveragedModel.forward overrides.handle_torch_function serialization.load
    utils.checkpoint.checkpoint utils.data.StackDataset utils.data.dataset.StackDataset
"""
# These take the options of another public callable, which their docstrings name.
PASS_OPTIONS_ON = """
    extras.data.OFRecordImageClassificationReader nn.Module.compile nn.UninitializedBuffer.to
    nn.UninitializedParameter.to nn.utils.rnn.PackedSequence.cpu nn.utils.rnn.PackedSequence.cuda
    nn.utils.rnn.PackedSequence.to utils.global_view.to_global vision.utils.save_image
"""
TAKE_THE_KEYWORD_FROM = "Tensor.random_ Tensor.uniform_"


def test_no_public_callable_hides_its_parameters():
    lines = LIST.read_text().splitlines()
    take_any_keyword = {line.removeprefix("fluvial.").partition("(")[0] for line in lines if "**" in line}
    assert take_any_keyword == {*PASS_ANYTHING_ON.split(), *PASS_OPTIONS_ON.split(), *TAKE_THE_KEYWORD_FROM.split()}


@pytest.mark.parametrize("name", [name for name in flow.nn.__all__ if name.startswith("Lazy")])
def test_a_lazy_layer_has_the_parameters_of_pytorchs(name):
    def defaults(layer):
        return [(each.name, each.default) for each in inspect.signature(layer).parameters.values()]

    assert defaults(getattr(flow.nn, name)) == defaults(getattr(torch.nn, name))


@pytest.mark.parametrize("module", list(namespaces()), ids=lambda module: module.__name__)
def test_a_namespace_shows_its_public_names_alone(module):
    assert {name for name in dir(module) if not name.startswith("__")} == set(module.__all__)
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, type(module)):
            assert importlib.import_module(f"{module.__name__}.{name}") is value
        elif callable(value):
            assert is_ours(getattr(value, "func", value)), f"{name} is an imported helper"


def test_the_files_of_layers_publish_only_what_pytorchs_do():
    for module in namespaces(flow.nn.modules):
        theirs = importlib.import_module(module.__name__.replace("fluvial", "torch"))
        assert all(name in theirs.__all__ or inspect.ismodule(getattr(theirs, name)) for name in module.__all__)


@pytest.mark.parametrize(
    "path", ["batchnorm._BatchNorm", "conv._ConvNd", "instancenorm._InstanceNorm", "loss._Loss", "utils._pair"]
)
def test_private_names_that_libraries_import_are_found(path):
    assert callable(operator.attrgetter(path)(flow.nn.modules))


@pytest.mark.parametrize("name", flow.return_types.__all__)
def test_return_types_are_what_the_ops_return(name):
    matrix, pivots = flow.eye(2), flow.tensor([1, 2], dtype=flow.int32)
    along = dict.fromkeys(["cummax", "cummin", "kthvalue", "max", "median", "min", "nanmedian", "topk"], 1)
    others = {"histogram": 2, "histogramdd": [2, 2], "lu_unpack": pivots, **along}
    others |= dict.fromkeys(["linalg_lstsq", "linalg_solve_ex", "triangular_solve"], matrix)
    op = getattr(flow.linalg, name.removeprefix("linalg_")) if name.startswith("linalg_") else getattr(flow, name)
    result = op(matrix, others[name]) if name in others else op(matrix)
    assert type(result) is getattr(flow.return_types, name)
    assert result._fields == getattr(torch.return_types, name).__match_args__
