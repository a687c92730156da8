"""These tests run on a GPU if there is one, and otherwise on the emulator."""

import importlib

import pytest

import fluvial as flow
from tests.cuda.emulator import emulated_gpu
from tests.cuda.emulator.compiler import COMPILER

IS_EMULATED = not flow.cuda.is_available()
only_emulated = pytest.mark.skipif(not IS_EMULATED, reason="it looks inside the emulator")


@pytest.fixture(scope="module", autouse=True)
def gpu():
    if not IS_EMULATED:
        flow.backends.cudnn.allow_tf32 = False
        yield
    elif COMPILER is None:
        pytest.skip("the emulator needs g++")
    else:
        importlib.import_module("cupy_backends.cuda.libs.nvrtc").getVersion()  # it needs the real CuPy to load
        with emulated_gpu():
            yield
