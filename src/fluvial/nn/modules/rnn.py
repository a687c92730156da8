"""Recurrent layers, and their single steps."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Literal

from fluvial import ops
from fluvial.core.state import state as modes
from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.nn import functional as F
from fluvial.nn import init
from fluvial.nn.functional.recurrent import CELLS, State, Weights, run_layer
from fluvial.nn.modules.linear import Where, add_parameters
from fluvial.nn.modules.module import Module
from fluvial.nn.parameter import OptionalParameter, Parameter
from fluvial.nn.utils.rnn import PackedSequence, sizes_of

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_DEFAULTS = {
    "proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False,
    "nonlinearity": "tanh",
}  # fmt: skip


class _Recurrent(Module):
    input_size: int
    hidden_size: int

    def reset_parameters(self) -> None:
        """Draw each parameter uniformly, within one over the root of `hidden_size`."""
        bound = self.hidden_size**-0.5 if self.hidden_size else 0.0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        changed = (name for name in self._repr_attributes if getattr(self, name) != _DEFAULTS[name])
        return f"{self.input_size}, {self.hidden_size}" + "".join(f", {name}={getattr(self, name)}" for name in changed)

    def _refusal(self, kind: type[Exception], message: str) -> Exception:
        return kind(f"{type(self).__name__}: {message}")

    def _check_features(self, input: Tensor) -> None:
        if input.shape[-1] != self.input_size:
            raise self._refusal(RuntimeError, f"expected {self.input_size} features, but got {list(input.shape)}.")

    def _initial_state(self, hx: Any, shapes: Sequence[tuple[int, ...]], input: Tensor) -> State:
        """`hx` as a tuple of tensors of `shapes`, or else zeros."""
        if hx is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = (hx,) if len(shapes) == 1 else tuple(hx)
        if not all(isinstance(x, Tensor) for x in state):
            raise self._refusal(TypeError, f"`hx` must be {len(shapes)} tensor(s), but got {type(hx).__name__}.")
        if (found := [tuple(x.shape) for x in state]) != shapes:
            raise self._refusal(RuntimeError, f"expected `hx` of {shapes}, but got {found}.")
        return state


def _elman_mode(nonlinearity: str, fault: type[Exception]) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise fault(f"RNN: nonlinearity must be 'tanh' or 'relu', but got {nonlinearity!r}.")
    return f"RNN_{nonlinearity.upper()}"


class RNNBase(_Recurrent):
    """Stacked recurrent layers of one `mode`: "RNN_TANH", "RNN_RELU", "LSTM" or "GRU".

    The input is [time, batch, features], or batch first, or has no batch, or is a `PackedSequence`. A state is
    [layers * directions, batch, features]. The result is the last layer's output at each time, and the final state.

    >>> output, state = RNNBase("GRU", 3, 4, num_layers=2, bidirectional=True)(flow.ones(7, 5, 3))
    >>> output.shape, state.shape
    (fluvial.Size([7, 5, 8]), fluvial.Size([4, 5, 4]))
    """

    _repr_attributes = "proj_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional"

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.bidirectional, self.proj_size = bias, batch_first, bidirectional, proj_size
        self.dropout = float(dropout)
        self._check_settings(dropout)
        rows, output_size = CELLS[mode].gates * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, output_size * len(self._directions) if layer else input_size),
                "weight_hh": (rows, output_size),
                **({"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}),
                **({"weight_hr": (proj_size, hidden_size)} if proj_size else {}),
            }
            for suffix in self._directions:
                named = {f"{name}_l{layer}{suffix}": shape for name, shape in shapes.items()}
                add_parameters(self, device, dtype, **named)
                self._all_weights.append(list(named))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self, dropout: Any) -> None:
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Real) or not 0 <= self.dropout <= 1:
            raise self._refusal(ValueError, f"dropout must be a probability, but got {dropout!r}.")
        for name, kind in {"bias": bool, "batch_first": bool, "input_size": int, "hidden_size": int}.items():
            if not isinstance(getattr(self, name), kind):
                raise self._refusal(TypeError, f"{name} must be {kind.__name__}, but got {getattr(self, name)!r}.")
        if min(sizes := (self.input_size, self.hidden_size, self.num_layers)) <= 0:
            raise self._refusal(ValueError, f"input_size, hidden_size and num_layers must be positive, not {sizes}.")
        if self.mode not in CELLS:
            raise self._refusal(ValueError, f"mode must be one of {list(CELLS)}, but got {self.mode!r}.")
        if not 0 <= self.proj_size < self.hidden_size:
            raise self._refusal(ValueError, f"proj_size must be in [0, {self.hidden_size}), not {self.proj_size}.")
        if self.proj_size and self.mode != "LSTM":
            raise self._refusal(ValueError, "only an LSTM takes a proj_size.")
        if dropout and self.num_layers == 1:
            warnings.warn(f"dropout={dropout} acts between layers, so with one layer it does nothing.", stacklevel=4)

    @property
    def _directions(self) -> tuple[str, ...]:
        """The suffixes of their parameters' names."""
        return ("", "_reverse") if self.bidirectional else ("",)

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each direction of each layer."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Parameter]:
        return [getattr(self, name) for name in self._flat_weights_names]

    def flatten_parameters(self) -> None:
        """Does nothing, since the kernels take the parameters wherever they lie."""

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """`input` must be a batch, or the data of a `PackedSequence` that has `batch_sizes`."""
        if input.dtype is not self.weight_ih_l0.dtype and not modes.autocast:
            raise self._refusal(ValueError, f"`input` is {input.dtype}, but the weights are {self.weight_ih_l0.dtype}.")
        if input.ndim != (ndim := 3 if batch_sizes is None else 2):
            raise self._refusal(RuntimeError, f"expected {ndim} dimensions, but got {list(input.shape)}.")
        self._check_features(input)

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, ...]:
        """The shape of the hidden state for that batch."""
        return self._state_shapes(self._batch_size(input, batch_sizes))[0]

    def check_hidden_size(
        self, hx: Tensor, expected_hidden_size: tuple[int, ...], msg: str = "expected a state of {}, but got {}."
    ) -> None:
        """Raise `msg`, formatted with both shapes, unless `hx` has the expected one."""
        if hx.shape != expected_hidden_size:
            raise self._refusal(RuntimeError, msg.format(expected_hidden_size, list(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """`check_input`, and that `hidden` is a state for that batch."""
        self.check_input(input, batch_sizes)
        self._initial_state(hidden, self._state_shapes(self._batch_size(input, batch_sizes)), input)

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """A state, or a tuple of them, with its batch in another order."""
        if permutation is None:
            return hx
        if isinstance(hx, Tensor):
            return hx.index_select(1, permutation)
        return tuple(x.index_select(1, permutation) for x in hx)

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            output, state = self._forward_packed(input, hx)
        else:
            output, state = self._forward_padded(input, hx)
        return output, state if len(state) > 1 else state[0]

    def _forward_padded(self, input: Tensor, hx: Any) -> tuple[Any, State]:
        if input.ndim not in (2, 3):
            raise self._refusal(ValueError, f"expected 2 or 3 dimensions, but got {list(input.shape)}.")
        self.check_input(input if input.ndim == 3 else input.unsqueeze(1), None)
        if input.ndim == 2:
            initial = self._initial_state(hx, self._state_shapes(), input)
            output, state = self._run(input.unsqueeze(1), None, tuple(x.unsqueeze(1) for x in initial))
            return output.squeeze(1), tuple(x.squeeze(1) for x in state)
        x = input.transpose(0, 1) if self.batch_first else input
        output, state = self._run(x, None, self._initial_state(hx, self._state_shapes(x.shape[1]), x))
        return output.transpose(0, 1) if self.batch_first else output, state

    def _forward_packed(self, input: PackedSequence, hx: Any) -> tuple[Any, State]:
        self.check_input(input.data, input.batch_sizes)
        sizes = sizes_of(input)
        initial = self._initial_state(hx, self._state_shapes(sizes[0]), input.data)
        output, state = self._run(input.data, sizes, self.permute_hidden(initial, input.sorted_indices))
        return input._replace(data=output), self.permute_hidden(state, input.unsorted_indices)

    def _batch_size(self, input: Tensor, batch_sizes: Tensor | None) -> int:
        return input.shape[0 if self.batch_first else 1] if batch_sizes is None else int(batch_sizes[0])

    def _state_shapes(self, *batch: int) -> list[tuple[int, ...]]:
        sizes = [self.proj_size or self.hidden_size, self.hidden_size][: CELLS[self.mode].states]
        return [(self.num_layers * len(self._directions), *batch, size) for size in sizes]

    def _run(self, x: Tensor, batch_sizes: list[int] | None, initial: State) -> tuple[Tensor, State]:
        if not x.shape[0]:
            raise self._refusal(RuntimeError, "the sequences cannot be empty.")
        starts, finals = zip(*(part.unbind() for part in initial)), []
        for layer in range(self.num_layers):
            x, outputs = F.dropout(x, self.dropout, self.training and layer > 0), []
            for suffix in self._directions:
                weights: Any = (getattr(self, f"{name}_l{layer}{suffix}", None) for name in Weights._fields)
                output, final = run_layer(self.mode, Weights(*weights), x, batch_sizes, next(starts), bool(suffix))
                outputs.append(output)
                finals.append(final)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, tuple(ops.stack(parts) for parts in zip(*finals))


class RNN(RNNBase):
    """Layers of `h = tanh(linear(x) + linear(h))`, or the same with `nonlinearity="relu"`.

    `RNNBase` describes the call. Only an `LSTM` can have a `proj_size`.

    >>> RNN(3, 4, nonlinearity="relu")(flow.ones(7, 3))[0].shape
    fluvial.Size([7, 4])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Where = None,
        dtype: DType | None = None,
        *,
        proj_size: Literal[0] = 0,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(_elman_mode(nonlinearity, ValueError), *settings, device, dtype)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Layers of long short-term memory, whose state is a pair: the hidden state and the cell.

    `RNNBase` describes the call. With `proj_size`, the hidden state is projected to that size.

    >>> output, (hidden, cell) = LSTM(3, 4, proj_size=2)(flow.ones(7, 3))
    >>> hidden.shape, cell.shape
    (fluvial.Size([1, 2]), fluvial.Size([1, 4]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("LSTM", *settings, device, dtype)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, ...]:
        """The shape of the cell for that batch."""
        return self._state_shapes(self._batch_size(input, batch_sizes))[1]


class GRU(RNNBase):
    """Layers of gated recurrent units. `RNNBase` describes the call. Only an `LSTM` can have a `proj_size`.

    >>> GRU(3, 4, batch_first=True)(flow.ones(5, 7, 3))[0].shape
    fluvial.Size([5, 7, 4])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Where = None,
        dtype: DType | None = None,
        *,
        proj_size: Literal[0] = 0,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("GRU", *settings, device, dtype)


class RNNCellBase(_Recurrent):
    """The parameters of one recurrent step with `num_chunks` gates.

    >>> RNNCellBase(3, 4, True, 2).weight_ih.shape
    fluvial.Size([8, 3])
    """

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: OptionalParameter
    bias_hh: OptionalParameter
    _repr_attributes: tuple[str, ...] = ("bias",)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = num_chunks * hidden_size
        biases = dict.fromkeys(("bias_ih", "bias_hh"), (rows,) if bias else None)
        add_parameters(self, device, dtype, weight_ih=(rows, input_size), weight_hh=(rows, hidden_size), **biases)
        self.reset_parameters()

    def _step(self, mode: str, input: Tensor, hx: Any) -> State:
        given = [input, *(hx if isinstance(hx, tuple | list) else [hx])]
        if any(isinstance(x, Tensor) and x.ndim not in (1, 2) for x in given):
            shapes = [list(x.shape) for x in given if isinstance(x, Tensor)]
            raise self._refusal(ValueError, f"expected an input and a state of 1 or 2 dimensions, but got {shapes}.")
        self._check_features(input)
        cell = CELLS[mode]
        state = self._initial_state(hx, [(*input.shape[:-1], self.hidden_size)] * cell.states, input)
        return cell.step(F.linear(input, self.weight_ih, self.bias_ih), self.weight_hh, self.bias_hh, *state)


class RNNCell(RNNCellBase):
    """One step of an `RNN`.

    >>> RNNCell(3, 4)(flow.ones(5, 3)).shape
    fluvial.Size([5, 4])
    """

    _repr_attributes = "bias", "nonlinearity"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Where = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_elman_mode(self.nonlinearity, RuntimeError), input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`.

    >>> hidden, cell = LSTMCell(3, 4)(flow.ones(3))
    >>> cell.shape
    fluvial.Size([4])
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Where = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        hidden, cell = self._step("LSTM", input, hx)
        return hidden, cell


class GRUCell(RNNCellBase):
    """One step of a `GRU`.

    >>> GRUCell(3, 4)(flow.ones(5, 3), flow.zeros(5, 4)).shape
    fluvial.Size([5, 4])
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Where = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
