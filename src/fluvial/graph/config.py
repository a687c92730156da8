"""The settings of an `nn.Graph`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.parallel import zero
from fluvial.parallel.automatic.planning import Settings

# They tune OneFlow's compiler and change no result. This compiler makes those choices by itself.
_HINTS = """allow_fuse_add_to_output allow_fuse_cast_scale allow_fuse_model_update_ops enable_auto_memory
    enable_auto_parallel_sbp_collector enable_auto_parallel_trunk_algo
    enable_choose_best_memory_allocation enable_compress_memory enable_cudnn_conv_heuristic_search_algo
    enable_fused_model_update_cast enable_multi_tensor_update enable_straighten_algorithm set_outputs_buffer_size"""


class GraphConfig:
    """A graph's `config`. It can be changed until the graph's first call."""

    def __init__(self) -> None:
        self._amp_dtype: DType | None = None
        self._accumulation_steps = 1
        self._zero: dict[str, int] | None = None
        self._lays_out_automatically, self._auto_parallel = False, Settings()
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

    def enable_zero(
        self, mode: bool = True, *, stage: int = 2, shard_min_size: int = 1024, shard_restore_level: int = 1
    ) -> None:
        """Apply `parallel.enable_zero` to the graph's optimizers, at its first call."""
        self._check_open("enable_zero")
        settings = {"stage": stage, "shard_min_size": shard_min_size, "shard_restore_level": shard_restore_level}
        zero.check_settings(**settings)
        self._zero = settings if mode else None

    def enable_auto_parallel(self, mode: bool = True, *, memory_limit: int | None = None) -> None:
        """Choose the sbp of every op, and of each broadcast parameter, for the whole step. Rank 0 prints the plan.

        With `memory_limit`, the plan holds at most so many bytes on a rank, by the cost model.
        """
        if memory_limit is not None:
            _check_not_negative("enable_auto_parallel", memory_limit)
        self._tune("enable_auto_parallel", memory_limit=memory_limit)
        self._lays_out_automatically = bool(mode)

    def enable_auto_parallel_ignore_user_sbp_config(self, mode: bool = True) -> None:
        """Let that search also change split parameters, and the `sbp` and `grad_sbp` of `to_global` calls."""
        self._tune("enable_auto_parallel_ignore_user_sbp_config", overrides_pins=bool(mode))

    def set_auto_parallel_computation_cost_ratio(self, ratio: float) -> None:
        """How many bytes a rank could send in the time of one floating-point operation. The default is 0.05."""
        _check_not_negative("set_auto_parallel_computation_cost_ratio", ratio)
        self._tune("set_auto_parallel_computation_cost_ratio", arithmetic_price=ratio)

    def set_auto_parallel_wait_time(self, cost: float) -> None:
        """How many bytes a rank could send in the time that it takes to start a collective. The default is 0."""
        _check_not_negative("set_auto_parallel_wait_time", cost)
        self._tune("set_auto_parallel_wait_time", message_price=cost)

    def _tune(self, caller: str, **changes: Any) -> None:
        self._check_open(caller)
        self._auto_parallel = self._auto_parallel._replace(**changes)

    def __repr__(self) -> str:
        extras = [f", zero_stage={self._zero['stage']}"] if self._zero else []
        extras += [", auto_parallel=True"] * self._lays_out_automatically
        usual = f"amp={self._amp_dtype}, gradient_accumulation_steps={self._accumulation_steps}"
        return f"GraphConfig({usual}{''.join(extras)})"


def _check_not_negative(caller: str, value: Any) -> None:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f"{caller}: expected a finite number of at least 0, but got {value!r}.")


def _hint(name: str) -> Callable[..., None]:
    def accept(config: GraphConfig, mode: Any = True, *, value: Any = None) -> None:
        """A hint that changes nothing here."""
        config._check_open(name)

    return accept


for _name in _HINTS.split():
    setattr(GraphConfig, _name, _hint(_name))
