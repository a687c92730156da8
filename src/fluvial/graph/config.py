"""The settings of an `nn.Graph`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType

# They tune OneFlow's compiler and change no result. This compiler makes those choices by itself.
_HINTS = """allow_fuse_add_to_output allow_fuse_cast_scale allow_fuse_model_update_ops enable_auto_memory
    enable_choose_best_memory_allocation enable_compress_memory enable_cudnn_conv_heuristic_search_algo
    enable_fused_model_update_cast enable_multi_tensor_update enable_straighten_algorithm set_outputs_buffer_size"""


class GraphConfig:
    """A graph's `config`. It can be changed until the graph's first call."""

    def __init__(self) -> None:
        self._amp_dtype: DType | None = None
        self._accumulation_steps = 1
        self._is_fixed = False

    def _check_open(self, caller: str) -> None:
        if self._is_fixed:
            raise RuntimeError(f"{caller}: the graph has already been called. Set it up in `__init__`.")

    def enable_amp(self, mode: bool = True, *, dtype: DType = dtypes.float16) -> None:
        """Run `build` under `autocast`. With float16, also use `set_grad_scaler`."""
        self._check_open("enable_amp")
        if dtype not in (dtypes.float16, dtypes.bfloat16):
            raise ValueError(f"enable_amp: dtype must be float16 or bfloat16, but got {dtype!r}.")
        self._amp_dtype = dtype if mode else None

    def set_gradient_accumulation_steps(self, value: int) -> None:
        """Cut each call's batch into so many parts, and update once, by the mean of their gradients."""
        self._check_open("set_gradient_accumulation_steps")
        if type(value) is not int or value < 1:
            raise ValueError(f"set_gradient_accumulation_steps: expected a positive integer, but got {value!r}.")
        self._accumulation_steps = value

    def __repr__(self) -> str:
        return f"GraphConfig(amp={self._amp_dtype}, gradient_accumulation_steps={self._accumulation_steps})"


def _hint(name: str) -> Callable[..., None]:
    def accept(config: GraphConfig, mode: Any = True, *, value: Any = None) -> None:
        """A hint that changes nothing here."""
        config._check_open(name)

    return accept


for _name in _HINTS.split():
    setattr(GraphConfig, _name, _hint(_name))
