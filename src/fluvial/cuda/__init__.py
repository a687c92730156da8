"""NVIDIA's GPUs, of which each process uses one. It needs the extra `cuda`."""

from fluvial.backends.allocator import OutOfMemoryError
from fluvial.backends.cuda.executable import HostFallbackWarning
from fluvial.core.namespaces import publish as _publish
from fluvial.cuda import amp
from fluvial.cuda.devices import *
from fluvial.cuda.memory import *
from fluvial.cuda.random import *
from fluvial.cuda.streams import *
from fluvial.ir import dtypes as _dtypes
from fluvial.ops.constructors import tensor_type as _tensor_type

BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor = (
    _tensor_type(_dtypes.named(name), True) for name in ("bool", "uint8", "int8", "int16", "int32", "int64")
)
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = (
    _tensor_type(_dtypes.named(name), True) for name in ("float16", "bfloat16", "float32", "float64")
)
_publish(globals(), "amp")
