"""Recurrent layers, packed sequences, transformers and the CTC loss, against PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import nn
from fluvial.backends.cpu import cpu
from fluvial.core import trees
from tests.test_modules import check_call, close, normal, twins

LENGTHS = [2, 5, 1, 4]
RECURRENT = [
    lambda nn: nn.RNN(3, 4, 2, "relu", bias=False),
    lambda nn: nn.RNN(3, 4, bidirectional=True),
    lambda nn: nn.GRU(3, 4, 2, batch_first=True, bidirectional=True),
    lambda nn: nn.LSTM(3, 4),
    lambda nn: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
]


def compare(run, modules=(None, None)):
    """The results of `run(library, module, leaf)`, and the gradients of the parameters and of what `leaf` made."""
    outcomes = []
    for lib, module in zip((flow, torch), modules):
        leaves = [] if module is None else list(module.parameters())

        def leaf(*shape, lib=lib, leaves=leaves):
            leaves.append(lib.tensor(normal(*shape, seed=len(leaves)), requires_grad=True))
            return leaves[-1]

        results = [x for x in trees.flatten(run(lib, module, leaf))[0] if x is not None]
        loss = sum((x * lib.tensor(normal(*x.shape, seed=9))).sum() for x in results)
        outcomes.append([*results, *lib.autograd.grad(loss, leaves)])
    for pair in zip(*outcomes, strict=True):
        close(*pair)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("form", ["batch", "single", "packed"])
@pytest.mark.parametrize("make", RECURRENT, ids=lambda make: repr(make(torch.nn)))
def test_recurrent_layers(make, form):
    def run(lib, layer, leaf):
        x = leaf(19, 3) if form == "single" else leaf(10, 4, 3)
        if form == "packed":
            x = lib.nn.utils.rnn.pack_padded_sequence(x, LENGTHS, enforce_sorted=False)
        state = layer(x)[1]
        output, final = layer(x, tuple(leaf(*h.shape) for h in state) if layer.mode == "LSTM" else leaf(*state.shape))
        return state, tuple(output) if form == "packed" else output, final

    ours, theirs = twins(make)
    assert repr(ours) == repr(theirs)
    compare(run, (ours, theirs))


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell"])
def test_cells(name, shape):
    ours, theirs = twins(lambda nn: getattr(nn, name)(3, 4, bias=len(shape) == 2))
    assert repr(ours) == repr(theirs)
    compare(lambda lib, cell, leaf: cell(leaf(*shape), cell(leaf(*shape))), (ours, theirs))


def test_dropout_acts_between_recurrent_layers_only():
    layer, x = nn.GRU(3, 4, 2, dropout=1.0), flow.randn(5, 2, 3)
    (output, state), (other_output, other_state) = layer(x), layer(x + 1)
    assert output.equal(other_output) and output.any() and not state[0].equal(other_state[0])


def test_a_recurrent_layer_compiles_and_has_second_derivatives():
    def run(lib, layer, leaf):
        x = leaf(4, 2, 3)
        output = (flow.compile(layer) if lib is flow else layer)(x)[0]
        return lib.autograd.grad(output.square().sum(), x, create_graph=True)

    compare(run, twins(lambda nn: nn.GRU(3, 4)))


@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_and_packing(batch_first):
    def run(lib, _, leaf):
        rnn, parts = lib.nn.utils.rnn, [leaf(length, 2) for length in LENGTHS]
        padded = rnn.pad_sequence(parts, batch_first, 7.0)
        packed = rnn.pack_padded_sequence(padded, lib.tensor(LENGTHS), batch_first, enforce_sorted=False)
        return (
            rnn.pad_sequence(parts, batch_first, padding_side="left"),
            tuple(packed),
            tuple(rnn.pack_sequence(sorted(parts, key=len, reverse=True))),
            rnn.pad_packed_sequence(packed, batch_first, -1.0, total_length=6),
            rnn.unpack_sequence(packed),
            rnn.unpad_sequence(padded.clone(), lib.tensor(LENGTHS), batch_first),
        )

    compare(run)


def test_a_packed_sequence_survives_copies_and_conversions():
    packed = nn.utils.rnn.pack_sequence([flow.ones(1), flow.ones(2)], enforce_sorted=False)
    for other in copy.deepcopy(packed), pickle.loads(pickle.dumps(packed)), packed.double().float():
        assert type(other) is type(packed) and all(map(flow.equal, other, packed))


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "options", [{}, {"batch_first": True, "norm_first": True, "activation": "gelu", "bias": False}]
)
def test_transformer(options):
    ours, theirs = twins(lambda nn: nn.Transformer(8, 2, 2, 1, 16, 0.0, **options))
    assert repr(ours) == repr(theirs)
    src, tgt = (np.moveaxis(normal(3, length, 8), 0, int(not ours.batch_first)) for length in (5, 4))
    padding, causal = np.arange(5) > np.array([[4], [2], [0]]), ours.generate_square_subsequent_mask(4).numpy()
    np.testing.assert_array_equal(causal, theirs.generate_square_subsequent_mask(4))
    masks = {"tgt_mask": causal, "src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    check_call(ours, theirs, src, tgt, **masks)
    check_call(ours, theirs, src, tgt, tgt_is_causal=True, **masks)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_gradients_of_rows_that_a_finite_mask_hides(causal, create_graph):
    mask = np.zeros((150, 300), np.float32)
    mask[:, 200:] = mask[::7] = np.finfo(np.float32).min

    def run(lib, _, leaf):
        q, k, v, bias = leaf(2, 150, 8), leaf(2, 300, 8), leaf(2, 300, 4), lib.tensor(mask)
        if lib is flow:
            out = nn.functional.scaled_dot_product_attention(q, k, v, bias, is_causal=causal, scale=0.3)
        else:
            future = torch.full_like(bias, -np.inf if causal else 0).triu(1)
            out = (q @ k.mT * 0.3 + bias + future).softmax(-1) @ v
        return lib.autograd.grad(out.square().sum(), (q, k, v), create_graph=True) if create_graph else out

    compare(run)


@pytest.mark.parametrize("generates_code", [True, False])
def test_ctc_loss_of_long_sequences(generates_code, monkeypatch):
    monkeypatch.setattr(cpu, "generates_code", generates_code)
    times = 300 + generates_code  # another shape, which has no plan yet
    labels = np.random.default_rng(0).integers(1, 6, (3, 40))

    def run(lib, _, leaf):
        scores = leaf(times, 3, 6).double().log_softmax(2)
        return lib.nn.CTCLoss(reduction="none")(scores, lib.tensor(labels), (times, 120, 9), (40, 33, 2))

    compare(run)


def test_ctc_loss_has_derivatives_of_higher_orders():
    def loss(scores):
        return nn.functional.ctc_loss(scores.log_softmax(2), flow.tensor([[1, 1], [2, 1]]), (5, 3), (2, 2))

    def gradient(scores):
        return flow.autograd.grad(loss(scores), scores, create_graph=True)[0]

    scores = flow.tensor(normal(5, 2, 3), dtype=flow.float64, requires_grad=True)
    assert flow.autograd.gradcheck(gradient, [scores]) and flow.autograd.gradgradcheck(gradient, [scores])


def test_ctc_loss_ignores_what_lies_beyond_the_lengths():
    scores = flow.randn(4, 1, 3).log_softmax(2).index_fill(0, flow.tensor([3]), np.nan).requires_grad_()
    loss = nn.functional.ctc_loss(scores, flow.tensor([[1, -100]]), [3], [1])
    close(loss, nn.functional.ctc_loss(scores[:3], flow.tensor([[1]]), [3], [1]))
    assert flow.autograd.grad(loss, scores)[0].isfinite().all()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib: lib.nn.LSTM(3, 0),
        lambda lib: lib.nn.LSTM(3, 4, dropout=2),
        lambda lib: lib.nn.GRU(3, 4, proj_size=2),
        lambda lib: lib.nn.RNN(3, 4, nonlinearity="gelu"),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(3)),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(5, 2)),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(0, 3)),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(5, 3).double()),
        lambda lib: lib.nn.GRU(3, 4)(lib.ones(5, 2, 3), lib.ones(1, 1, 4)),
        lambda lib: lib.nn.GRUCell(3, 4)(lib.ones(2, 3), lib.ones(1, 4)),
        lambda lib: lib.nn.TransformerEncoderLayer(4, 2, activation="tanh"),
        lambda lib: lib.nn.utils.rnn.pad_sequence([]),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1, 2]),
        lambda lib: lib.nn.utils.rnn.pack_padded_sequence(lib.ones(3, 2), [1, 0]),
        lambda lib: lib.nn.utils.rnn.pad_packed_sequence(lib.nn.utils.rnn.pack_sequence([lib.ones(2)]), total_length=1),
    ],
)
def test_errors_are_pytorchs(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch)
    with pytest.raises(expected.type):
        misuse(flow)


def test_the_methods_that_recurrent_subclasses_call():
    def run(lib, layer):
        x, sizes = lib.ones(2, 5, 3), lib.tensor([4, 1])
        shapes = layer.get_expected_hidden_size(x, None), layer.get_expected_cell_size(x, None)
        state = tuple(lib.tensor(normal(*shape)) for shape in shapes)
        layer.check_forward_args(x, state, None)
        for refused in (
            lambda: layer.check_input(x, sizes),
            lambda: layer.check_hidden_size(state[0], shapes[1]),
            lambda: layer.check_forward_args(x[0], state, sizes),
        ):
            with pytest.raises(RuntimeError):
                refused()
        return shapes, [part.tolist() for part in layer.permute_hidden(state, lib.tensor([1, 0]))]

    ours, theirs = twins(lambda nn: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2))
    assert run(flow, ours) == run(torch, theirs)


@pytest.mark.parametrize("shapes", [(None, (2, 3)), ((3, 3), None), ((4, 3, 3), (2, 3))])
def test_merged_masks(shapes):
    (ours, our_kind), (theirs, their_kind) = (
        lib.nn.MultiheadAttention(4, 2).merge_masks(*(x and lib.tensor(normal(*x)) for x in shapes), lib.ones(2, 3, 4))
        for lib in (flow, torch)
    )
    assert our_kind == their_kind
    close(ours, theirs)
