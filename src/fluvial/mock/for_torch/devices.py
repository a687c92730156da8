"""Devices that fluvial does not drive, and the switches of libraries that it does not call."""

from __future__ import annotations

import importlib
import types
from typing import Any

import fluvial as flow
from fluvial import cuda
from fluvial.mock.for_torch.compilers import changing_no_result
from fluvial.mock.registry import add, answer, refuse


def current_accelerator(check_available: bool = False) -> flow.device | None:
    return flow.device("cuda") if cuda.is_available() else None


def get_device_module(device: Any = None) -> types.ModuleType:
    return importlib.import_module(f"torch.{flow.device(device or current_accelerator() or 'cpu').type}")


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
refuse("torch.cuda", "it has no CUDA backend.", "Event Stream StreamContext")
refuse("torch", "use those of `torch.cuda`.", "Event Stream")

for _library in "cudnn", "mkl", "mkldnn", "mps", "openmp":
    answer(f"torch.backends.{_library}", is_available=False, is_built=False)
# These may be assigned to. Results are deterministic, and products are in full precision, whatever they say.
add("torch.backends", fp32_precision="ieee")
add("torch.backends.cudnn", enabled=False, benchmark=False, deterministic=True, allow_tf32=False)
add("torch.backends.cudnn", flags=changing_no_result, version=lambda: None)
add("torch.backends.cudnn", **{op: types.SimpleNamespace(fp32_precision="ieee") for op in ("conv", "rnn")})
add("torch.backends.mkldnn", enabled=False, flags=changing_no_result)
add("torch.backends.cuda", matmul=types.SimpleNamespace(allow_tf32=False), sdp_kernel=changing_no_result)
add("torch.backends.cuda", is_built=cuda.is_available)
for _kernel in "cudnn", "flash", "math", "mem_efficient":
    answer("torch.backends.cuda", **{f"enable_{_kernel}_sdp": None})
add("torch.backends.opt_einsum", enabled=True, strategy="auto", is_available=lambda: True)
