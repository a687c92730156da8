"""The steps of recurrent layers, and the run of one layer over time.

A step takes the input's share of its gates, which one product makes for all times at once. Its state is a tuple that
starts with the hidden state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fluvial import ops
from fluvial.autograd.static import fused
from fluvial.core.tensor import Tensor
from fluvial.nn.functional.layers import linear

State = tuple[Tensor, ...]
_STRETCH = 8  # times that share one plan, and so its cost in Python


@fused
def _rnn_tanh_step(gates: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor) -> State:
    return ((gates + linear(hidden, weight, bias)).tanh(),)


@fused
def _rnn_relu_step(gates: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor) -> State:
    return ((gates + linear(hidden, weight, bias)).relu(),)


@fused
def _lstm_step(gates: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor, cell: Tensor) -> State:
    admit, keep, news, show = (gates + linear(hidden, weight, bias)).chunk(4, -1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
    return show.sigmoid() * cell.tanh(), cell


@fused
def _gru_step(gates: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor) -> State:
    given, recalled = gates.chunk(3, -1), linear(hidden, weight, bias).chunk(3, -1)
    reset, keep = (given[0] + recalled[0]).sigmoid(), (given[1] + recalled[1]).sigmoid()
    news = (given[2] + reset * recalled[2]).tanh()
    return (news + keep * (hidden - news),)


class Cell(NamedTuple):
    step: Callable[..., State]
    gates: int
    states: int


CELLS = {
    "RNN_TANH": Cell(_rnn_tanh_step, gates=1, states=1),
    "RNN_RELU": Cell(_rnn_relu_step, gates=1, states=1),
    "LSTM": Cell(_lstm_step, gates=4, states=2),
    "GRU": Cell(_gru_step, gates=3, states=1),
}


class Weights(NamedTuple):
    """One direction of one layer."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None = None


def run_layer(
    mode: str, weights: Weights, input: Tensor, batch_sizes: Sequence[int] | None, initial: State, reverse: bool
) -> tuple[Tensor, State]:
    """The hidden state at each time, and each sequence's final state.

    `input` is [time, batch, features], or else packed, with `batch_sizes` rows for each time.
    """
    gates = linear(input, weights.weight_ih, weights.bias_ih)
    recurrent = weights.weight_hh, weights.bias_hh, weights.weight_hr
    state, outputs, finished = initial, [], []
    if batch_sizes is None:
        whole, rest = divmod(gates.shape[0], _STRETCH)
        stretches = gates.split([_STRETCH] * whole + [1] * rest)
    else:
        stretches = gates.unsqueeze(0).split(batch_sizes, 1)
        state = tuple(x[: batch_sizes[-1]] for x in initial) if reverse else initial
    for stretch in reversed(stretches) if reverse else stretches:
        size, running = stretch.shape[1], state[0].shape[0]
        if size < running:  # the shortest sequences end
            state, ended = zip(*(x.split([size, running - size]) for x in state))
            finished.append(ended)
        elif size > running:  # in reverse, they begin
            state = tuple(ops.cat([x, start[running:size]]) for x, start in zip(state, initial))
        output, state = _recurrence(mode, reverse, stretch, *recurrent, *state)
        outputs.append(output)
    if finished:
        state = tuple(ops.cat(parts) for parts in zip(state, *reversed(finished)))
    outputs = outputs[::-1] if reverse else outputs
    return ops.cat(outputs) if batch_sizes is None else ops.cat(outputs, 1).squeeze(0), state


@fused
def _recurrence(
    mode: str,
    reverse: bool,
    gates: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    *state: Tensor,
) -> tuple[Tensor, State]:
    order, outputs = -1 if reverse else 1, []
    for now in gates.unbind()[::order]:
        state = CELLS[mode].step(now, weight, bias, *state)
        if projection is not None:
            state = linear(state[0], projection), *state[1:]
        outputs.append(state[0])
    return ops.stack(outputs[::order]), state
