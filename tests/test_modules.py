"""Modules and layers, against PyTorch's."""

import copy
import gc
import inspect
import pickle
import typing
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import nn

LAYERS = [
    (lambda nn: nn.Identity(3), (2,)),
    (lambda nn: nn.Flatten(), (2, 3, 4)),
    (lambda nn: nn.Linear(4, 3), (2, 5, 4)),
    (lambda nn: nn.Linear(4, 3, bias=False), (4,)),
    (lambda nn: nn.LayerNorm(4), (3, 4)),
    (lambda nn: nn.LayerNorm([3, 4], 1e-2, bias=False), (2, 3, 4)),
    (lambda nn: nn.Conv1d(4, 2, 3, padding=1, dilation=2, groups=2, bias=False), (2, 4, 9)),
    (lambda nn: nn.Conv2d(3, 4, (3, 2), 2, 1), (2, 3, 7, 6)),
    (lambda nn: nn.Conv2d(3, 4, 3, padding="same"), (3, 5, 5)),
    (lambda nn: nn.Conv3d(2, 3, 2), (1, 2, 3, 4, 3)),
    (lambda nn: nn.BatchNorm1d(3), (5, 3)),
    (lambda nn: nn.BatchNorm1d(3, momentum=None, affine=False), (4, 3, 2)),
    (lambda nn: nn.BatchNorm2d(3, 1e-2, 0.5, bias=False), (2, 3, 4, 4)),
    (lambda nn: nn.BatchNorm3d(2, track_running_stats=False), (2, 2, 3, 2, 2)),
    (lambda nn: nn.MaxPool1d(2, ceil_mode=True), (2, 3, 7)),
    (lambda nn: nn.MaxPool2d(3, 2, 1), (2, 3, 7, 6)),
    (lambda nn: nn.MaxPool3d(2, dilation=2), (1, 2, 5, 5, 5)),
    (lambda nn: nn.AvgPool1d(3, 2, 1, count_include_pad=False), (2, 3, 7)),
    (lambda nn: nn.AvgPool2d((2, 3), divisor_override=2), (2, 3, 7, 6)),
    (lambda nn: nn.AvgPool3d(2), (1, 2, 4, 4, 4)),
    (lambda nn: nn.AdaptiveAvgPool2d((2, None)), (2, 3, 5, 4)),
    (
        lambda nn: nn.Sequential(
            nn.Linear(3, 3), nn.LeakyReLU(0.2, True), nn.Linear(3, 3), nn.ReLU(True), nn.Dropout(0.0)
        ),
        (2, 3),
    ),
    (lambda nn: nn.Sequential(nn.LeakyReLU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.ReLU()), (2, 3)),
    (lambda nn: nn.Sequential(OrderedDict(a=nn.Tanh(), b=nn.Sigmoid(), c=nn.Softmax(0), d=nn.LogSoftmax(-1))), (2, 3)),
    (lambda nn: nn.Sequential(nn.PReLU(3), nn.ELU(0.5), nn.CELU(2.0), nn.SELU(), nn.Mish(), nn.GLU()), (2, 3, 4)),
    (lambda nn: nn.Sequential(nn.Hardswish(), nn.Hardtanh(-0.1, 2), nn.ReLU6(), nn.Hardsigmoid(True)), (9,)),
    (lambda nn: nn.Sequential(nn.Threshold(-1, 2), nn.Hardshrink(), nn.Softshrink(0.1), nn.Tanhshrink()), (9,)),
    (lambda nn: nn.Sequential(nn.RReLU(0.5, 0.5), nn.Softsign(), nn.LogSigmoid(), nn.Softmax2d()), (2, 3, 4)),
    (lambda nn: nn.Sequential(nn.Dropout1d(0.0), nn.AlphaDropout(0.0, True), nn.Softmin(1)), (2, 3)),
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), rtol=1e-4, atol=1e-4)


def twins(make):
    ours, theirs = make(nn), make(torch.nn)
    with torch.no_grad():
        for seed, parameter in enumerate(theirs.parameters()):
            parameter.copy_(torch.tensor(normal(*parameter.shape, seed=seed)) / 2)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: flow.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    return ours, theirs


def check_call(ours, theirs, *args, **kwargs):
    """The results, the gradients and the state afterwards."""
    outcomes = []
    for lib, module in (flow, ours), (torch, theirs):
        arrays = {id(x): x for x in (*args, *kwargs.values()) if isinstance(x, np.ndarray)}
        tensors = {key: lib.tensor(x) for key, x in arrays.items()}
        first = tensors[id(args[0])].requires_grad_(args[0].dtype.kind == "f")
        results = module(*[tensors[id(x)] for x in args], **{k: tensors.get(id(x), x) for k, x in kwargs.items()})
        results = [x for x in (results if isinstance(results, tuple) else [results]) if x is not None]
        loss = sum((x * lib.tensor(normal(*x.shape, seed=9))).sum() for x in results)
        grads = lib.autograd.grad(loss, [x for x in (first, *module.parameters()) if x.requires_grad])
        outcomes.append([*results, *grads, *module.buffers()])
    for pair in zip(*outcomes, strict=True):
        close(*pair)


@pytest.mark.parametrize(("make", "shape"), LAYERS, ids=[str(make(torch.nn))[:24] for make, _ in LAYERS])
def test_layers(make, shape):
    ours, theirs = twins(make)
    assert repr(ours) == repr(theirs)
    for seed, training in enumerate([True, True, False]):
        check_call(ours.train(training), theirs.train(training), normal(*shape, seed=seed))


def test_embedding():
    ours, theirs = twins(lambda nn: nn.Embedding(5, 3, padding_idx=-2))
    assert repr(ours) == repr(theirs)
    check_call(ours, theirs, np.array([[0, 3], [4, 0]]))
    frozen = nn.Embedding.from_pretrained(flow.eye(2), padding_idx=0)
    assert not frozen.weight.requires_grad and frozen(flow.tensor(0)).tolist() == [1, 0]


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_max_norm_rescales_only_the_rows_in_use(name):
    ours, theirs = twins(lambda nn: getattr(nn, name)(5, 3, max_norm=0.5, norm_type=1, padding_idx=1))
    assert repr(ours) == repr(theirs)
    check_call(ours, theirs, np.array([[0, 3], [4, 0]]))
    close(ours.weight, theirs.weight)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_large_bags(mode):
    index, offsets = np.random.default_rng(0).integers(0, 50, 3000), np.array([0, 0, *range(5, 2990, 70), 3000])
    check_call(*twins(lambda nn: nn.EmbeddingBag(50, 70, mode=mode, padding_idx=7)), index, offsets)


def test_bags_scale_gradients_by_frequency():
    bags = nn.EmbeddingBag(3, 1, mode="sum", scale_grad_by_freq=True)
    bags(flow.tensor([[2, 2], [2, 0]])).backward(flow.tensor([[3.0], [6.0]]))
    assert bags.weight.grad.flatten().tolist() == [6, 0, 4]


def test_bilinear():
    ours, theirs = twins(lambda nn: nn.Bilinear(3, 2, 4))
    assert repr(ours) == repr(theirs)
    check_call(ours, theirs, normal(5, 3), normal(5, 2))


def test_adaptive_softmax():
    ours, theirs = twins(lambda nn: nn.AdaptiveLogSoftmaxWithLoss(8, 10, [2, 5], 2.0, True))
    assert repr(ours) == repr(theirs)
    check_call(ours, theirs, x := normal(6, 8), np.array([0, 9, 4, 1, 2, 5]))
    close(ours.log_prob(flow.tensor(x)), theirs.log_prob(torch.tensor(x)))
    close(ours.predict(flow.tensor(x)), theirs.predict(torch.tensor(x)))


@pytest.mark.parametrize("name", ["AlphaDropout", "FeatureAlphaDropout"])
def test_alpha_dropout_keeps_the_mean_and_the_variance(name):
    flow.manual_seed(0)
    variance, mean = flow.var_mean(getattr(nn, name)(0.3)(flow.randn(200, 200, 2)))
    assert abs(mean) < 0.03 and abs(variance - 1) < 0.03


def test_gumbel_softmax_draws_classes_by_their_probabilities():
    flow.manual_seed(0)
    draws = nn.functional.gumbel_softmax(flow.tensor([0.1, 0.6, 0.3]).log().expand(20000, 3), hard=True)
    assert draws.mean(0).tolist() == pytest.approx([0.1, 0.6, 0.3], abs=0.015)


@pytest.mark.parametrize(
    "name", ["relu6", "hardtanh", "hardsigmoid", "hardswish", "hardshrink", "softshrink", "elu", "selu", "rrelu"]
)
def test_gradients_at_the_kinks_of_activations(name):
    xs = [lib.tensor([-90, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 90], requires_grad=True) for lib in (flow, torch)]
    close(*(lib.autograd.grad(getattr(lib.nn.functional, name)(x).sum(), x)[0] for lib, x in zip((flow, torch), xs)))


def test_binary_cross_entropy_of_certain_predictions():
    check_call(*twins(lambda nn: nn.BCELoss(reduction="none")), np.float32([0, 0, 1, 1]), np.float32([0, 1, 0, 1]))


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize("options", [{}, {"reduction": "none"}, {"size_average": False}, {"reduce": False}], ids=str)
def test_losses(options):
    for name in "L1Loss", "MSELoss":
        check_call(*twins(lambda nn, name=name: getattr(nn, name)(**options)), normal(4, 3), normal(4, 3, seed=1))
    for name, extra in ("NLLLoss", {}), ("CrossEntropyLoss", {"label_smoothing": 0.2}):
        pair = [getattr(lib.nn, name)(lib.arange(1.0, 4), ignore_index=1, **options, **extra) for lib in (flow, torch)]
        check_call(*pair, normal(4, 3), np.array([0, 1, 2, 2]))


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_first": True, "bias": False}, {"kdim": 3, "vdim": 5}, {"add_bias_kv": True, "add_zero_attn": True}],
    ids=str,
)
def test_multihead_attention(options, need_weights):
    ours, theirs = twins(lambda nn: nn.MultiheadAttention(8, 2, **options))
    batch = 0 if ours.batch_first else 1
    shapes = (4, 8), (5, ours.kdim), (5, ours.vdim)
    q, k, v = (np.moveaxis(normal(3, *shape, seed=seed), 0, batch) for seed, shape in enumerate(shapes))
    padding, causal = np.arange(5) > np.array([[4], [2], [0]]), np.triu(np.ones((4, 5), bool), 1)
    for masks in (
        {},
        {"key_padding_mask": padding, "attn_mask": causal},
        {"attn_mask": normal(6, 4, 5), "average_attn_weights": False},
        {"attn_mask": causal, "is_causal": not ours.add_zero_attn},
    ):
        check_call(ours, theirs, q, k, v, need_weights=need_weights, **masks)
    check_call(ours, theirs, *(x.take(0, batch) for x in (q, k, v)), padding[1], need_weights=need_weights)
    if ours.kdim == 8:
        check_call(ours, theirs, q, q, q, need_weights=need_weights)


def test_a_fully_masked_query_gives_the_same_with_and_without_weights():
    layer, x = nn.MultiheadAttention(4, 2), flow.randn(2, 4, requires_grad=True)
    mask = flow.tensor([[True, True], [False, True]])
    output, weights = layer(x, x, x, attn_mask=mask)
    close(output, layer(x, x, x, attn_mask=mask, need_weights=False)[0])
    assert weights.tolist() == [[0, 0], [1, 0]] and flow.autograd.grad(output.sum(), x)[0].isfinite().all()


def test_signatures_are_pytorchs():
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, getattr(p.default, "__name__", p.default), p.kind) for p in parameters]

    for name, layer in vars(nn.modules).items():
        # PixelShuffle also takes OneFlow's two factors. The tests of image layers check its signature.
        if isinstance(layer, type) and layer.__init__ is not nn.Module.__init__ and name != "PixelShuffle":
            ours, theirs = described(layer.__init__), getattr(torch.nn, name).__init__
            if name in ("GRU", "LSTM", "RNN"):  # PyTorch states their parameters in an overload
                theirs = typing.get_overloads(theirs)[0]
            refused = [("proj_size", 0, inspect.Parameter.KEYWORD_ONLY)] if name in ("GRU", "RNN") else []
            assert ours == described(theirs) + refused, name
    for name in nn.init.__all__:
        assert described(getattr(nn.init, name)) == described(getattr(torch.nn.init, name)), name


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.nn.Linear(300, 2000),
        lambda lib: lib.nn.Conv2d(8, 2000, 3, groups=2),
        lambda lib: lib.nn.Embedding(100, 100, padding_idx=3),
        lambda lib: lib.nn.BatchNorm1d(5),
        lambda lib: lib.nn.MultiheadAttention(64, 2, kdim=100),
        lambda lib: lib.nn.ParameterList([lib.nn.init.xavier_normal_(lib.empty(30, 50, 3), 2)]),
        lambda lib: lib.nn.ParameterList([lib.nn.init.kaiming_normal_(lib.empty(30, 90), 0, "fan_out", "tanh")]),
    ],
)
def test_initial_values_have_pytorchs_spread(make):
    torch.manual_seed(0)
    for ours, theirs in zip(make(flow).parameters(), make(torch).parameters(), strict=True):
        assert ours.square().mean().item() == pytest.approx(theirs.square().mean().item(), rel=0.12)


def tied_model(lib):
    model = lib.nn.Module()
    model.scale = lib.nn.Parameter(lib.ones(1))
    model.blocks = lib.nn.ModuleList([lib.nn.Linear(2, 2), lib.nn.Linear(2, 2), lib.nn.BatchNorm1d(2)])
    model.blocks[1].weight = model.blocks[0].weight
    model.blocks[1].register_buffer("mean", model.blocks[2].running_mean)
    model.heads = lib.nn.ModuleDict({"again": model.blocks[0], "absent": None})
    model.extra = lib.nn.ParameterList([lib.ones(2, 3), "text"])
    model.cache = lib.nn.Buffer(lib.zeros(1), persistent=False)
    return model


def test_the_tree_is_walked_as_in_pytorch():
    ours, theirs = tied_model(flow), tied_model(torch)
    assert repr(ours) == repr(theirs).replace("torch.", "fluvial.")
    assert list(ours.state_dict(prefix="x.")) == list(theirs.state_dict(prefix="x."))
    for walk in "named_parameters", "named_buffers", "named_modules":
        for options in {}, {"remove_duplicate": False, "prefix": "top"}:
            assert list(dict(getattr(ours, walk)(**options))) == list(dict(getattr(theirs, walk)(**options)))
    visits = [], []
    for model, visited in zip((ours, theirs), visits):
        model.apply(lambda module, visited=visited: visited.append(type(module).__name__))
    assert visits[0] == visits[1]
    assert ours.get_parameter("blocks.1.weight") is ours.get_submodule("heads.again").weight


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_sequences_are_edited_as_in_pytorch(kind):
    def edited(nn):
        layers = getattr(nn, kind)().extend([nn.Flatten(n) for n in range(5)]).append(nn.Tanh())
        layers.insert(1, nn.ReLU())
        layers[-1] = nn.Sigmoid()
        del layers[2:4]
        return (
            layers.pop(0),
            layers,
            layers[1:],
            layers + layers,
            len(layers),
            getattr(layers, "1"),
            hasattr(layers, "4"),
        )

    assert repr(edited(nn)) == repr(edited(torch.nn))


def test_attributes_follow_the_registries():
    layer, other = nn.Linear(1, 1), nn.Parameter(flow.ones(1))
    layer._parameters["weight"] = other
    assert layer.weight is other
    layer._parameters.pop("bias")
    assert not hasattr(layer, "bias")
    layer._buffers = {"total": other.detach()}
    assert layer.total is layer._buffers["total"]
    layer.total = nn.Tanh()
    layer.weight = None
    assert not layer.state_dict() and list(layer._modules) == ["total"]
    del layer.weight
    layer.weight = 3
    assert layer.weight == 3 and not layer._parameters


def test_a_dropped_model_is_freed_at_once():
    gc.disable()
    try:
        weight = weakref.ref(nn.Sequential(nn.Linear(1, 1))[0].weight)
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib: lib.nn.Module()(1),
        lambda lib: lib.nn.Module().absent,
        lambda lib: lib.nn.Module().train("yes"),
        lambda lib: lib.nn.Module().register_buffer("a.b", None),
        lambda lib: lib.nn.Module().register_buffer("train", None),
        lambda lib: lib.nn.Module().register_buffer("a", 1),
        lambda lib: lib.nn.Module().register_parameter("a", lib.ones(1)),
        lambda lib: lib.nn.Module().add_module(1, None),
        lambda lib: setattr(object.__new__(lib.nn.Module), "a", lib.nn.Tanh()),
        lambda lib: setattr(lib.nn.Linear(1, 1), "weight", lib.ones(1, 1)),
        lambda lib: setattr(lib.nn.Linear(1, 1), "weight", lib.nn.Tanh()),
        lambda lib: setattr(lib.nn.Sequential(lib.nn.Tanh()), "0", 1),
        lambda lib: lib.nn.Linear(1, 1).to(lib.int64),
        lambda lib: lib.nn.Linear(-1, 1),
        lambda lib: lib.nn.Linear(1, 1).load_state_dict([]),
        lambda lib: lib.nn.Parameter(lib.arange(2)),
        lambda lib: lib.nn.Sequential([lib.nn.Tanh()]),
        lambda lib: lib.nn.Sequential()[0],
        lambda lib: lib.nn.Conv2d(3, 4, 1, groups=2),
        lambda lib: lib.nn.Conv2d(3, 4, 1, 2, "same"),
        lambda lib: lib.nn.Conv2d(3, 4, 1, padding_mode="other"),
        lambda lib: lib.nn.Dropout(1.5),
        lambda lib: lib.nn.Embedding(3, 2, 3),
        lambda lib: lib.nn.BatchNorm2d(2)(lib.ones(2, 2)),
        lambda lib: lib.nn.MultiheadAttention(5, 2),
        lambda lib: lib.nn.MultiheadAttention(2, 1)(*[lib.ones(3, 2)] * 3, is_causal=True),
        lambda lib: lib.nn.MultiheadAttention(2, 1)(*[lib.ones(3, 2)] * 3, attn_mask=lib.ones(2, 2)),
        lambda lib: lib.nn.init.xavier_uniform_(lib.ones(2)),
        lambda lib: lib.nn.init.calculate_gain("other"),
        lambda lib: copy.deepcopy(lib.ones(1, requires_grad=True) * 2),
    ],
)
def test_errors_are_pytorchs(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch)
    with pytest.raises(expected.type):
        misuse(flow)


def test_unsupported_options_are_refused():
    for table in nn.Embedding, nn.EmbeddingBag:
        with pytest.raises(NotImplementedError):
            table(1, 1, sparse=True)


def test_hooks():
    def history(lib):
        layer, log = lib.nn.Flatten(0), []
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
        layer.register_forward_pre_hook(
            lambda module, args, kwargs: ((args[0] * 2,), {}), prepend=True, with_kwargs=True
        )
        layer.register_forward_hook(lambda module, args, output: log.append(output is None), always_call=True)
        with layer.register_forward_hook(lambda module, args, kwargs, output: -output, with_kwargs=True):
            log.append(layer(lib.ones(1)).item())
        log.append(layer(lib.ones(1)).item())
        with pytest.raises(AttributeError):
            layer(1)
        return log

    assert history(flow) == history(torch) == [False, -3, False, 3, True]


def test_conversion_keeps_objects_and_ties():
    model = tied_model(flow)
    weight = model.blocks[0].weight
    weight.sum().backward()
    model.double()
    assert model.blocks[1].weight is weight and weight.dtype is weight.grad.dtype is flow.float64
    assert model.blocks[1].mean is model.blocks[2].running_mean and model.cache.dtype is flow.float64
    assert model.to(flow.bfloat16).blocks[2].num_batches_tracked.dtype is flow.int64
    assert model.to("meta").scale.is_meta and model.to_empty(device="cpu").scale.is_cpu
    assert nn.Conv2d(3, 4, 2).to(memory_format=flow.channels_last).weight.stride() == (12, 1, 6, 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_ties(duplicate):
    model = tied_model(flow).eval()
    model.scale.note = "kept"
    twin = duplicate(model)
    assert repr(twin) == repr(model) and list(twin.state_dict()) == list(model.state_dict()) and not twin.training
    assert twin.blocks[0].weight is twin.blocks[1].weight and twin.heads["again"] is twin.blocks[0]
    assert type(twin.scale) is nn.Parameter and twin.scale.note == "kept"
    (twin.scale * 2).sum().backward()
    nn.init.zeros_(twin.scale)
    assert (model.scale.item(), model.scale.grad, twin.scale.grad.item()) == (1, None, 2)
    twin.scale = None
    assert twin.scale is None and model.scale is not None


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"1.bias": flow.ones(3)}, "size mismatch for 1.bias"),
        ({"1.bias": 1.0}, "1.bias must be a tensor"),
        ({"1.bias": flow.ones(2, device="meta")}, "1.bias is on meta"),
        ({"1.other": flow.ones(2), "2.bias": flow.ones(2)}, 'Unexpected key.*"2.bias", "1.other"'),
    ],
)
def test_a_failed_load_changes_nothing(change, complaint):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match=complaint):
        model.load_state_dict({key: value + 1 for key, value in before.items()} | change)
    assert all(value.equal(before[key]) for key, value in model.state_dict().items())


def test_partial_and_assigning_loads():
    layer, weight = nn.Linear(1, 1, device="meta"), flow.ones(1, 1, dtype=flow.float64)
    with pytest.raises(RuntimeError, match='Missing key.*"bias"'):
        layer.load_state_dict({"weight": weight}, assign=True)
    assert layer.load_state_dict({"weight": weight, "x": weight}, strict=False, assign=True) == (["bias"], ["x"])
    assert layer.weight.data_ptr() == weight.data_ptr() and layer.weight.requires_grad and not weight.requires_grad


def test_a_subclass_may_rename_keys():
    class Renaming(nn.Linear):
        def _load_from_state_dict(self, state_dict, prefix, *rest):
            state_dict[prefix + "weight"] = state_dict.pop(prefix + "kernel")
            super()._load_from_state_dict(state_dict, prefix, *rest)

    model = nn.Sequential(Renaming(1, 1, bias=False))
    assert repr(model.load_state_dict({"0.kernel": flow.ones(1, 1)})) == "<All keys matched successfully>"
    assert model[0].weight.item() == 1


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(2, 2), nn.BatchNorm1d(2), nn.LeakyReLU()])
        self.uncalled = nn.Linear(2, 2)
        self.traces = 0

    def forward(self, x):
        self.traces += 1
        for layer in self.layers:
            x = layer(x)
        return x @ self.uncalled.weight


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.layers[1].eval(),
        lambda net: net.layers.append(nn.Tanh()),
        lambda net: net.layers.pop(0),
        lambda net: setattr(net.layers[2], "negative_slope", 0.5),
        lambda net: setattr(net.layers[1], "running_mean", flow.ones(2)),
        lambda net: setattr(net.uncalled, "weight", nn.Parameter(flow.eye(2))),
        lambda net: net.uncalled._parameters.update(weight=flow.eye(2)),
        lambda net: net.layers[0].register_forward_hook(lambda module, args, output: -output),
    ],
)
def test_a_static_plan_follows_changes(change):
    compiled, x = Net(), flow.randn(4, 2)
    eager, planned = copy.deepcopy(compiled), flow.compile(compiled, static=True)
    for traces in 1, 2:
        for _ in range(3):
            close(planned(x), eager(x))
        assert compiled.traces == traces
        for key, value in eager.state_dict().items():
            close(compiled.state_dict()[key], value)
        change(compiled), change(eager)


def test_plans_survive_switches_of_mode_and_other_modules():
    net, x = Net(), flow.randn(4, 2)
    planned = flow.compile(net, static=True)
    for training in [True, False] * 3:
        planned.train(training)(x)
        net.load_state_dict(Net().state_dict())
    assert net.traces == 2
