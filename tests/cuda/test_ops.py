"""Each row of the op table on the GPU, against the NumPy backend. NVRTC then compiles the kernels that it made."""

import contextlib
import random

import pytest

import fluvial as flow
from fluvial.backends.cuda import runtime
from fluvial.backends.cuda.kernels import compiled
from tests.cuda.checks import on_gpu
from tests.cuda.conftest import IS_EMULATED
from tests.ops.checks import (
    assert_same,
    assert_same_strides,
    for_ops,
    gradients,
    is_tensor,
    leaves,
    noting,
    numpy_backend,
)

OTHER_DTYPES = "bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float64", "complex64"
# They give or need the host's memory, or tell the device.
FOR_THE_HOST = """Tensor.numpy Tensor.__array__ Tensor.cpu Tensor.is_cpu Tensor.is_cuda Tensor.device Tensor.type
    Tensor.data_ptr from_numpy frombuffer from_file get_device"""
# The primitives that warn and go through the host, for real numbers. docs/cuda.md lists their ops.
WITHOUT_GPU_KERNELS = """BesselI BinomialQuantile Chebyshev CheckEnvelope CholeskySolve CholeskyWithInfo Cofactors Eig
    Erfcx Exponent Exponential Gcd Igamma Laguerre Ldl LeastSquares Legendre LogNdtr LuFactor Ndtri NextAfter
    PoissonQuantile Polygamma Polynomial Power.*int Pseudoinverse RowOrder Scale SolveTriangular Tabulated
    ZeroPivot Zeta"""
WITHOUT_KERNELS_FOR_BAD_MATRICES = "Determinant Svd"
pytestmark = pytest.mark.filterwarnings(
    "error::fluvial.cuda.HostFallbackWarning",
    f"ignore:.*({'|'.join(f'{WITHOUT_GPU_KERNELS} {WITHOUT_KERNELS_FOR_BAD_MATRICES} complex'.split())})",
)
_compiled_sources = set()


def is_for_gpus(op):
    return op.name not in FOR_THE_HOST.split()


@pytest.fixture(autouse=True)
def compiling_for_real_gpus():
    yield
    for source in runtime.kernels.keys() - _compiled_sources if IS_EMULATED else ():
        _compiled_sources.add(source)
        for architecture in "sm_80", "sm_90":
            assert compiled(source, architecture).startswith(b"\x7fELF")


def outcome(function, sample, device, dtype="float32"):
    """Its results, what it leaves in its arguments, and their gradients. Without arguments, `device` is the default."""
    tensors = sample.tensors(flow, dtype, requires_grad=True)
    tensors = list(map(on_gpu, tensors)) if device == "cuda" else tensors
    flow.manual_seed(0)
    with contextlib.nullcontext() if tensors else flow.device(device):
        results = leaves(function(*tensors))
    found = results, tensors, gradients(flow, results, tensors)
    flow.cuda.synchronize()
    return found


def compare(op, dtype, wrap=lambda function: function):
    for sample in op.samples:
        function = op.bound(sample)
        with numpy_backend():
            try:
                expected = outcome(function, sample, "cpu", dtype)
            except (RuntimeError, TypeError, ValueError, IndexError):
                assert dtype != "float32"
                continue
        with noting(sample, dtype):
            got = outcome(wrap(function), sample, "cuda", dtype)
            assert_same(
                got, expected, values=not op.is_undefined, precision=dtype if dtype in OTHER_DTYPES[5:] else "float32"
            )
            assert_same_strides(got[0], expected[0])
            if "cpu" not in repr(sample) and not op.reads_values:
                assert all(x.is_cuda for x in leaves(got) if is_tensor(x))


@for_ops(0.04, is_for_gpus)
def test_float32(op):
    compare(op, "float32")


@for_ops(0.03, is_for_gpus)
def test_another_dtype(op):
    compare(op, random.Random(op.name).choice(OTHER_DTYPES))


@for_ops(0.02, lambda op: is_for_gpus(op) and not op.reads_values)
def test_static(op):
    def replayed(function):
        static = flow.compile(lambda *tensors: leaves(function(*tensors)), static=True)

        def run(*tensors):
            static(*(on_gpu(x.detach().cpu()).requires_grad_(x.requires_grad) for x in tensors))
            flow.manual_seed(0)
            return static(*tensors)

        return run

    compare(op, "float32", replayed)
