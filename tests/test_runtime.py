"""The thread pool, the allocator and the disk cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fluvial as flow
from fluvial.backends import allocator
from fluvial.backends.llvm import disk_cache, jit, recipes
from fluvial.backends.llvm.processor import Processor
from fluvial.ir import target
from fluvial.ir.dtypes import float32
from fluvial.ir.kernel import trace_kernel
from fluvial.ir.steps import temporary
from fluvial.kernels.gemm import plan_matmul
from fluvial.primitives.trigonometry import _sinc_of_order

SUM = "import fluvial as flow; print(flow.ones(300_000).sum().item(), flow.get_num_threads())"


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def restore_threads():
    before = flow.get_num_threads()
    yield
    flow.set_num_threads(before)


def work(x):
    return (x @ x.t()).tanh().sum(0).sum().item()


def test_results_do_not_depend_on_the_thread_count(restore_threads):
    x, results = flow.randn(700, 300), set()
    for threads in 1, 5, 2:
        flow.set_num_threads(threads)
        assert flow.get_num_threads() == threads
        results.add(work(x))
    assert len(results) == 1
    with pytest.raises(RuntimeError, match="set_num_threads"):
        flow.set_num_threads(0)


def test_python_threads_share_the_pool():
    inputs = [flow.randn(300 + n, 200) for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, inputs * 5)) == [work(x) for x in inputs] * 5


@pytest.mark.parametrize("value", ["0", "-2", "two"])
def test_a_bad_number_of_threads_is_reported(value):
    code = "import warnings; warnings.showwarning = lambda message, *_: print(message); import fluvial"
    assert " ".join(python(code, OMP_NUM_THREADS=value)).startswith("OMP_NUM_THREADS must be positive, but is")


def test_the_pool_survives_a_fork():
    code = """
import os, fluvial as flow
total = lambda: flow.ones(300_000).sum().item()
total()
if os.fork() == 0:
    os._exit(int(total() != 300_000))
print(os.wait()[1], total())
"""
    assert python(code, OMP_NUM_THREADS="3") == ["0", "300000.0"]


def test_large_blocks_are_reused_only_when_their_last_view_dies():
    allocator.empty_cache()
    view = flow.ones(1 << 20)[5:].numpy()
    assert allocator.idle_bytes() == 0 and flow.zeros(1 << 20).sum().item() == 0 and view.sum() == (1 << 20) - 5
    idle = allocator.idle_bytes()
    kept = flow.zeros(1 << 20)
    assert idle >= kept.numel() * 4 and allocator.idle_bytes() < idle


def test_the_disk_cache_is_used_and_survives_damage(tmp_path):
    settings = {"FLUVIAL_CACHE_DIR": str(tmp_path / "cache"), "OMP_NUM_THREADS": "3"}
    assert python(SUM, **settings) == ["300000.0", "3"]
    files = sorted((tmp_path / "cache").iterdir())
    assert files and (tmp_path / "cache").stat().st_mode & 0o077 == 0
    without_compiler = "from fluvial.backends.llvm import jit; jit.optimized = None; " + SUM
    assert python("from fluvial.backends.llvm import jit; jit.trace_kernel = None; " + SUM, **settings)[0] == "300000.0"
    for number, file in enumerate(files):
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2] if number % 2 else content[:-200] + bytes(200))
    assert python(SUM, **settings)[0] == python(without_compiler, **settings)[0] == "300000.0"
    assert python(SUM, FLUVIAL_CACHE_DIR=str(files[0] / "cannot exist"))[0] == "300000.0"


def test_the_disk_cache_trusts_only_its_user(tmp_path, monkeypatch):
    monkeypatch.setenv("FLUVIAL_CACHE_DIR", str(tmp_path))
    disk_cache.write("key", b"code")
    assert disk_cache.read("key") == b"code" and (tmp_path / "key").stat().st_mode & 0o077 == 0
    with monkeypatch.context() as as_another_user:
        as_another_user.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert disk_cache.read("key") is None
    (tmp_path / "key").chmod(0o666)
    assert disk_cache.read("key") is None
    os.mkfifo(tmp_path / "pipe", 0o600)
    (tmp_path / "endless").symlink_to("/dev/zero")
    assert disk_cache.read("pipe") is disk_cache.read("endless") is None


def test_without_a_home_nothing_is_cached_in_the_working_folder(monkeypatch):
    monkeypatch.delenv("FLUVIAL_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert disk_cache.folder() is disk_cache.write("key", b"code") is disk_cache.read("key") is None


def test_a_kernel_is_known_by_name_only_if_that_tells_its_code():
    formulas = [_sinc_of_order(order).formula for order in (1, 2)]
    names = [recipes.name_of(recipe) for recipe in (*formulas, 1, 1.0, True, (1,), flow.float32, flow.float64)]
    assert None not in names and len(set(names)) == len(names)
    assert recipes.name_of(lambda: 0) is recipes.name_of(object()) is None


def test_importing_loads_nothing_heavy():
    heavy = {"ml_dtypes", "mpi4py", "opt_einsum", "scipy", "torch", "tqdm"}
    assert heavy.isdisjoint(python("import sys, fluvial; print(*sys.modules)"))


@pytest.mark.parametrize(
    ("processor", "instruction"),
    [
        (Processor("aarch64-unknown-linux-gnu", "generic", "", target.NEON), "fmla"),
        (Processor("x86_64-unknown-linux-gnu", "x86-64-v4", "", target.AVX512), "zmm"),
    ],
)
def test_kernels_compile_for_other_processors(processor, instruction):
    matrix = temporary(float32, (256, 256))
    launch = plan_matmul(processor.target, matrix, matrix, matrix, None)[0]
    assert instruction in jit.assembly(trace_kernel(launch), processor)


def test_misaligned_memory_is_computed_on_in_place():
    raw = np.zeros(4 * 64 * 64 + 1, np.uint8)
    array = raw[1:].view(np.float32).reshape(64, 64)
    array[...] = 1
    x = flow.from_numpy(array)
    assert x.data_ptr() % 4 and (x @ x.mul_(2)).sum().item() == 4 * 64**3 and array[0, 0] == 2
