"""PyTorch's namespaces for devices and their libraries, most of which fluvial does not use."""

from __future__ import annotations

import contextlib
import importlib
import types
from collections.abc import Iterator
from typing import Any

import fluvial as flow
from fluvial import backends, cuda
from fluvial.backends.cuda.cudnn import front_end
from fluvial.mock.for_torch.compilers import changing_no_result
from fluvial.mock.registry import SWITCHES, add, answer, refuse


def current_accelerator(check_available: bool = False) -> flow.device | None:
    return flow.device("cuda") if cuda.is_available() else None


def get_device_module(device: Any = None) -> types.ModuleType:
    return importlib.import_module(f"torch.{flow.device(device or current_accelerator() or 'cpu').type}")


def has_cudnn() -> bool:
    return cuda.is_available() and front_end() is not None


@contextlib.contextmanager
def cudnn_flags(enabled: bool = False, **others: Any) -> Iterator[None]:
    switches, given = backends.cudnn, {"enabled": enabled, **others}
    outer = {name: getattr(switches, name, None) for name in given}
    try:
        for name, value in given.items():
            setattr(switches, name, value)
        yield
    finally:
        for name, value in outer.items():
            setattr(switches, name, value)


class save_on_cpu(flow.autograd.graph.saved_tensors_hooks):
    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda tensor: (tensor.device, tensor.cpu()), lambda packed: packed[1].to(packed[0]))


add("torch", get_device_module)
add("torch.autograd.graph", save_on_cpu)
add("torch.accelerator", current_accelerator, is_available=cuda.is_available, device_count=cuda.device_count)
answer("torch.cpu", is_available=True, device_count=1, current_device="cpu", synchronize=None, set_device=None)
add("torch.cpu.amp", autocast=lambda enabled=True, dtype=None, cache_enabled=True: flow.autocast("cpu", dtype, enabled))
for _device in "mps", "mtia", "xpu":
    answer(f"torch.{_device}", is_available=False, device_count=0, is_initialized=False, empty_cache=None)
    answer(f"torch.{_device}", is_current_stream_capturing=False, manual_seed=None, manual_seed_all=None)
answer("torch.cuda", is_current_stream_capturing=False)
refuse("torch.cuda", "use `torch.compile(static=True)`.", "CUDAGraph graph")
refuse("torch", "use those of `torch.cuda`.", "Event Stream")

for _library in "cudnn", "mkl", "mkldnn", "mps", "openmp":
    answer(f"torch.backends.{_library}", is_available=False, is_built=False)
SWITCHES["torch.backends.cudnn"] = backends.cudnn
add("torch.backends.cudnn", is_available=has_cudnn)
# These may be assigned to, and change nothing. `allow_tf32` is the switch for precision.
add("torch.backends", fp32_precision="ieee")
add("torch.backends.cudnn", flags=cudnn_flags, version=lambda: front_end().backend_version() if has_cudnn() else None)
add("torch.backends.cudnn", **{op: types.SimpleNamespace(fp32_precision="ieee") for op in ("conv", "rnn")})
add("torch.backends.mkldnn", enabled=False, flags=changing_no_result)
add("torch.backends.cuda", sdp_kernel=changing_no_result)
add("torch.backends.cuda", is_built=cuda.is_available)
for _kernel in "cudnn", "flash", "math", "mem_efficient":
    answer("torch.backends.cuda", **{f"enable_{_kernel}_sdp": None})
add("torch.backends.opt_einsum", enabled=True, strategy="auto", is_available=lambda: True)
