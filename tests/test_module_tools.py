"""Module's hooks and extra state, lazy layers, `nn.init` and `nn.utils`, against PyTorch."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import fluvial as flow
from tests.ops.checks import assert_same

both = pytest.mark.parametrize("library", [flow, torch])
pytestmark = pytest.mark.filterwarnings("ignore")


def ramp(library, *shape):
    return library.tensor(np.sin(1.7 * np.arange(np.prod(shape), dtype=np.float32))).view(shape)


def carried(module):
    return {key: flow.tensor(value.numpy()) for key, value in module.state_dict().items()}


def test_state_dict_hooks_and_extra_state_run_as_in_pytorch():
    def story(library):
        seen = []

        class Counter(library.nn.Linear):
            _version = 7

            def get_extra_state(self):
                return {"count": 3}

            def set_extra_state(self, state):
                seen.append(state)

        def rename(module, state, prefix, metadata, *rest):
            seen.append((prefix, metadata.get("version")))
            state[prefix + "bias"] = state.pop(prefix + "offset")

        def hide(module, state, prefix, metadata):
            state[prefix + "offset"] = state.pop(prefix + "bias")

        model = library.nn.Sequential(Counter(1, 1), library.nn.Linear(1, 1))
        model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: seen.append(prefix))
        model[0].register_state_dict_post_hook(hide)
        model[0].register_load_state_dict_pre_hook(rename)
        model.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.remove("1.bias"))
        model.register_load_state_dict_post_hook(lambda module, keys: seen.append(module[1].weight.item()))
        state = model.state_dict()
        del state["1.bias"]
        state["1.weight"] = library.ones(1, 1)
        return list(state), repr(model.load_state_dict(state)), seen

    assert story(flow) == story(torch)


def test_global_hooks_run_as_in_pytorch():
    def story(library):
        seen, hooks = [], library.nn.modules.module
        with (
            hooks.register_module_parameter_registration_hook(lambda module, name, value: seen.append(name)),
            hooks.register_module_module_registration_hook(lambda module, name, value: seen.append(name)),
            hooks.register_module_forward_pre_hook(lambda module, args: seen.append(type(module).__name__)),
            hooks.register_module_forward_hook(lambda module, args, output: output * 0 + 2),
            hooks.register_module_full_backward_hook(lambda module, *grads: seen.append(len(grads))),
        ):
            model = library.nn.Sequential(library.nn.Linear(1, 1))
            model.register_forward_hook(lambda module, args, output: output + 1)
            (result := model(library.ones(1, requires_grad=True))).backward()
        return seen, result.item(), model(library.ones(1)).item() != 3

    assert story(flow) == story(torch)


def test_a_static_plan_sees_a_new_global_hook():
    model = flow.compile(flow.nn.ReLU(), static=True)
    assert [model(flow.ones(1)).item() for _ in range(2)] == [1, 1]
    with flow.nn.modules.module.register_module_forward_hook(lambda module, args, output: -output):
        assert model(flow.ones(1)).item() == -1


@pytest.mark.parametrize("static", [False, True])
def test_a_module_compiles_in_place(static):
    model, x = flow.nn.Sequential(flow.nn.Linear(2, 2), flow.nn.Tanh()), flow.ones(2)
    expected = model(x)
    model.compile(static=static)
    twin = copy.deepcopy(model)
    assert_same([model(x), model(x), twin(x)], [expected] * 3)
    model.set_submodule("1", flow.nn.Identity())
    assert_same(model(x).tanh(), expected)


def test_parameter_dict_is_pytorchs():
    def story(library):
        table = library.nn.ParameterDict({"b": library.ones(1), "a": library.ones(2, 3)})
        table["c"] = "no tensor"
        text = repr(table).replace("fluvial.float32", "torch.FloatTensor")
        table |= table.fromkeys(["z"], library.ones(1))
        return text, table.pop("b").shape[0], list(table.copy().state_dict()), table.popitem()[0], table.get("b", 1)

    assert story(flow) == story(torch)


LAZY = [
    ("LazyLinear", (3,), {}, (2, 4)),
    ("LazyConv2d", (6, 2), {"groups": 2}, (4, 3, 3)),
    ("LazyConvTranspose1d", (6, 2), {"groups": 2, "bias": False}, (1, 4, 3)),
    ("LazyBatchNorm1d", (), {}, (3, 4)),
    ("LazyInstanceNorm2d", (), {}, (2, 4, 3, 3)),
]


@pytest.mark.parametrize("name, args, options, shape", LAZY)
def test_lazy_layers(name, args, options, shape):
    ours, theirs = (getattr(library.nn, name)(*args, **options).double() for library in (flow, torch))
    assert repr(ours) == repr(theirs)
    loaded, optimizer = pickle.loads(pickle.dumps(copy.deepcopy(ours))), flow.optim.SGD(ours.parameters(), lr=1)
    loaded.load_state_dict(ours.state_dict())
    x = ramp(flow, *shape).double()
    ours(x).square().sum().backward()
    optimizer.step()
    theirs(ramp(torch, *shape).double())
    assert repr(ours) == repr(theirs) and optimizer.param_groups[0]["params"][0] is ours.weight
    assert_same(list(ours.state_dict().values()), list(theirs.state_dict().values()), values=False)
    loaded.load_state_dict(carried(theirs))
    assert_same(loaded(x), theirs(ramp(torch, *shape).double()))


@both
def test_a_lazy_parameter_cannot_be_used(library):
    with pytest.raises(ValueError):
        library.nn.LazyLinear(2).weight * 2


REPARAMETRIZED = {
    "weight_norm": lambda utils, layer: utils.parametrizations.weight_norm(layer),
    "whole_weight_norm": lambda utils, layer: utils.parametrizations.weight_norm(layer, dim=None),
    "spectral_norm": lambda utils, layer: utils.parametrizations.spectral_norm(layer, n_power_iterations=2),
    "old_weight_norm": lambda utils, layer: utils.weight_norm(layer, dim=1),
    "old_spectral_norm": lambda utils, layer: utils.spectral_norm(layer),
    "householder": lambda utils, layer: utils.parametrizations.orthogonal(layer),
    "bare_householder": lambda utils, layer: utils.parametrizations.orthogonal(layer, use_trivialization=False),
    "cayley": lambda utils, layer: utils.parametrizations.orthogonal(layer, orthogonal_map="cayley"),
    "matrix_exp": lambda utils, layer: utils.parametrizations.orthogonal(layer, orthogonal_map="matrix_exp"),
}


@pytest.mark.parametrize("kind", REPARAMETRIZED)
def test_reparametrized_layers_train_as_in_pytorch(kind):
    ours, theirs = (REPARAMETRIZED[kind](lib.nn.utils, lib.nn.Linear(4, 3).double()) for lib in (flow, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(carried(theirs))
    for library, layer in (flow, ours), (torch, theirs):
        optimizer, x = library.optim.SGD(layer.parameters(), lr=0.1), ramp(library, 5, 4).double()
        for _ in range(2):
            optimizer.zero_grad()
            (layer(x).sin() * layer(x + 1)).sum().backward()
            optimizer.step()
        if kind.startswith("old"):
            getattr(library.nn.utils, kind.replace("old", "remove"))(layer)
        else:
            library.nn.utils.parametrize.remove_parametrizations(layer.eval(), "weight")
    assert type(ours) is flow.nn.Linear and list(ours.state_dict()) == list(theirs.state_dict())
    assert_same(ours.weight, theirs.weight)


@pytest.mark.parametrize("use_trivialization", [False, True])
def test_an_orthogonal_weight_can_be_assigned(use_trivialization):
    layer = flow.nn.utils.parametrizations.orthogonal(flow.nn.Linear(4, 2), use_trivialization=use_trivialization)
    layer.weight = wanted = flow.nn.init.orthogonal_(flow.empty(2, 4))
    assert_same(layer.weight, wanted)


class Doubled(flow.nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def test_parametrizations_chain_cache_and_copy():
    parametrize, layer = flow.nn.utils.parametrize, flow.nn.Linear(1, 1)
    weight = layer.weight
    for step in (first := Doubled()), Doubled():
        parametrize.register_parametrization(layer, "weight", step)
    layer.weight = flow.full((1, 1), 8.0)
    assert layer.parametrizations.weight.original is weight and weight.item() == 2
    first.calls = 0
    with parametrize.cached():
        assert (layer.weight + layer.weight).item() == 16 and first.calls == 1
    flow.save(layer, file := io.BytesIO())
    for twin in copy.deepcopy(layer), flow.load(io.BytesIO(file.getvalue()), weights_only=False):
        parametrize.remove_parametrizations(twin, "weight", leave_parametrized=False)
        assert (twin.weight.item(), layer.weight.item()) == (2, 8)
    with pytest.raises(ValueError, match="unsafe"):
        parametrize.register_parametrization(layer, "bias", flow.nn.Unflatten(0, (1, 1)))
    assert not parametrize.is_parametrized(layer, "bias") and layer.bias.shape == (1,)


def test_a_computed_weight_cannot_be_substituted():
    layer = flow.nn.utils.parametrizations.weight_norm(flow.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="computed"):
        flow.func.functional_call(layer, {"weight": flow.ones(1, 1)}, flow.ones(1))


def test_an_old_weight_norm_checkpoint_loads_into_the_new_one():
    old = flow.nn.utils.weight_norm(flow.nn.Linear(3, 2))
    new = flow.nn.utils.parametrizations.weight_norm(flow.nn.Linear(3, 2))
    new.load_state_dict(old.state_dict())
    assert_same(new(flow.ones(3)), old(flow.ones(3)))


@pytest.mark.parametrize("name, shape, args", [("eye_", (2, 3), ()), ("dirac_", (6, 2, 3, 4), (2,))])
def test_fixed_initial_values(name, shape, args):
    assert_same(*(getattr(library.nn.init, name)(library.empty(shape), *args) for library in (flow, torch)))


@pytest.mark.parametrize("mean, std, a, b", [(0, 1, -2, 2), (0, 0.02, -2, 2), (1, 2, 2, 9), (0, 1, -12, -11)])
def test_trunc_normal_has_the_right_distribution(mean, std, a, b):
    from scipy import stats

    flow.manual_seed(0)
    drawn = flow.nn.init.trunc_normal_(flow.empty(5000), mean, std, a, b).numpy()
    assert stats.kstest(drawn, stats.truncnorm((a - mean) / std, (b - mean) / std, mean, std).cdf).pvalue > 1e-3


def test_parameters_as_one_vector_and_folded_norms():
    conv, norm = flow.nn.Conv1d(2, 3, 2).eval(), flow.nn.BatchNorm1d(3)
    flow.nn.utils.vector_to_parameters(ramp(flow, 6), norm.parameters())
    assert flow.nn.utils.parameters_to_vector(norm.parameters()).equal(ramp(flow, 6))
    norm(conv(x := ramp(flow, 2, 2, 5)))
    assert_same(flow.nn.utils.fuse_conv_bn_eval(conv, norm.eval())(x), norm(conv(x)))


@both
def test_libraries_find_their_own_hooks(library):
    layer = library.nn.Identity()
    layer.register_forward_pre_hook(print)
    assert list(layer._forward_pre_hooks.values()) == [print]
    layer._forward_hooks[-1] = lambda module, args, output: output + 1
    assert layer(1) == 2


def test_a_subclass_sees_what_it_has_loaded_and_a_failure_takes_it_back():
    class Summing(flow.nn.Linear):
        def _load_from_state_dict(self, *args):
            super()._load_from_state_dict(*args)
            self.total = self.weight.sum().item()

    layer = Summing(2, 1, bias=False)
    layer.load_state_dict({"weight": flow.ones(1, 2)})
    assert layer.total == 2
    with pytest.raises(RuntimeError, match="Unexpected"):
        layer.load_state_dict({"weight": flow.zeros(1, 2), "other": flow.ones(1)})
    assert layer.weight.tolist() == [[1, 1]]


def test_data_parallel_runs_without_its_gpus():
    with pytest.warns(UserWarning, match="on one device"):
        assert flow.nn.DataParallel(flow.nn.Identity(), device_ids=[0, 1])(3) == 3
