"""Deep learning in pure Python: PyTorch's API, global tensors, and a compiler that writes its own machine code."""

from math import e, inf, nan, pi

from fluvial import autograd, backends, compiler, env, func, linalg, nn, optim, overrides, sbp, utils
from fluvial import oneflow_names as _oneflow_names
from fluvial import twins as _twins
from fluvial import unsupported as _unsupported
from fluvial.amp import GradScaler, autocast
from fluvial.amp.casting import get_autocast_dtype, is_autocast_enabled
from fluvial.autograd.anomaly import is_anomaly_enabled
from fluvial.autograd.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from fluvial.backends.allocator import OutOfMemoryError
from fluvial.backends.llvm.pool import get_num_threads, set_num_threads
from fluvial.core.device import device, get_default_device, set_default_device
from fluvial.core.meta import Size
from fluvial.core.namespaces import make_methods_picklable as _make_methods_picklable
from fluvial.core.namespaces import publish as _publish
from fluvial.core.promotion import can_cast, get_default_dtype, promote_types, set_default_dtype
from fluvial.core.tensor import Tensor
from fluvial.distributed.conversion import to_global
from fluvial.distributed.placements import placement
from fluvial.func import vmap
from fluvial.graph import compile
from fluvial.ir.dtypes import (
    bfloat16,
    bool,
    complex64,
    complex128,
    dtype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from fluvial.ops import *
from fluvial.primitives.methods.conversion import memory_format
from fluvial.serialization import load, save

__version__ = "0.1.0"

short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128
preserve_format, contiguous_format, channels_last, channels_last_3d = memory_format
legacy_contiguous_format = contiguous_format
newaxis = None
globals().update(_twins.NAMES)

_NAMESPACES = """amp autograd backends comm compiler cuda distributed distributions env extras fft func linalg
    mock_torch models multiprocessing nn optim overrides parallel profiler random return_types sbp serialization
    signal special testing trainer utils vision"""
_publish(globals(), *_NAMESPACES.split())
_make_methods_picklable(Tensor)
globals().update(_unsupported.NAMES)  # after `__all__` has been made, which they are no part of
