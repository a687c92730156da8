"""Tensors beyond memory, beyond 2**31 elements, and the quotas of a container."""

import gc
import math
import mmap
import os
import sys

import numpy as np
import pytest

import fluvial as flow
from fluvial.backends import allocator, resources
from fluvial.core import caches
from tests.ops import rows
from tests.ops.checks import assert_same, for_ops, leaves, noting
from tests.test_concurrency import MODES, Model
from tests.test_interrupts import step_for

F = flow.nn.functional
HUGE, WIDE = 10**13, 3 * 10**6
_NO_RESERVE = 0x4000


@pytest.mark.parametrize(
    "make",
    [
        lambda: flow.empty(HUGE),
        lambda: flow.ones(1 << 58),
        lambda: flow.randperm(HUGE),
        lambda: flow.eye(WIDE),
        lambda: flow.ones(1).expand(HUGE).sort(),
        lambda: flow.ones(3).repeat_interleave(flow.tensor([HUGE, 1, 1])),
        lambda: F.one_hot(flow.tensor([HUGE])),
        lambda: F.interpolate(flow.ones(1, 1, 3, 3), WIDE, mode="bicubic"),
        lambda: flow.linalg.svd(flow.ones(WIDE, 1)),
        lambda: flow.nn.Linear(WIDE, WIDE),
        lambda: flow.compile(lambda x: x @ x.t() @ x)(flow.ones(WIDE, 1)),
    ],
)
def test_a_tensor_beyond_memory_is_an_ordinary_error(make):
    with pytest.raises(flow.OutOfMemoryError, match="cannot allocate"):
        make()


def test_memory_that_the_system_would_promise_but_not_have_is_refused(monkeypatch):
    allocator.empty_cache()
    limit = resources.held_memory() + (250 << 20)
    monkeypatch.setattr(allocator, "usable_memory", lambda: limit)
    kept = flow.ones(150 << 20, dtype=flow.uint8)
    with pytest.raises(flow.OutOfMemoryError, match=f"of the {limit:,} that it may use"):
        kept + 1
    del kept
    assert flow.ones(200 << 20, dtype=flow.uint8)[-1] == 1  # the idle block makes way


def test_the_most_dimensions():
    most = flow.ones([2, *[1] * 62, 3], requires_grad=True)
    (most * most).sum((0, -1)).sum().backward()
    assert most.grad.flatten().tolist() == [2] * 6
    with pytest.raises(RuntimeError, match="unsqueeze: a tensor has at most 64 dimensions"):
        most.unsqueeze(0)


def test_a_stride_that_overflows_is_refused_even_if_it_is_never_taken():
    with pytest.raises(RuntimeError, match="as_strided: the strides"):
        flow.ones(3).as_strided((1,), (2**62,))


def untouched(count, dtype):
    """Zeros that take no memory until they are written."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    return np.frombuffer(mmap.mmap(-1, count * np.dtype(dtype).itemsize, flags), dtype)


def test_more_elements_than_32_bits_count():
    x = flow.from_numpy(untouched(2**31 + 2**15, np.uint8))
    last, grid = x.numel() - 3, x.view(-1, 2**15)
    x[last], x[5] = 7, 2
    x.scatter_add_(0, flow.tensor([last]), flow.tensor([1], dtype=flow.uint8))
    assert x.sum() == 10 and x.argmax() == last and x[flow.tensor([last, -3, 5])].tolist() == [8, 8, 2]
    assert grid.amax(1)[-1] == grid.amax(0)[-3] == grid.index_select(0, flow.tensor([2**16]))[0, -3] == 8
    assert flow.compile(lambda x: (x == 0).sum())(x) == x.numel() - 2


def far_apart(array):
    """Its first dimension spans more elements than 32 bits count."""
    stride = 2**32 // max(len(array) - 1, 1) + array.size
    spread = untouched(stride * len(array), array.dtype).reshape(len(array), -1)[:, : math.prod(array.shape[1:])]
    spread = spread.reshape(array.shape)
    spread[...] = array
    return spread


@for_ops(0.1, lambda op: not op.is_undefined and op.short_name not in ("stride", "view", "view_as"))
def test_strides_beyond_32_bits(op, monkeypatch):
    monkeypatch.setitem(rows.MEMORY, "far apart", far_apart)
    monkeypatch.setitem(rows.MEMORY, "apart", lambda array: np.stack([array, array], 1)[:, 0])

    def results(sample, memory):
        flow.manual_seed(0)
        return leaves(op.bound(sample)(*sample.tensors(flow, memory=memory)))

    for sample in op.samples:
        with noting(sample):
            assert_same(results(sample, "far apart"), results(sample, "apart"), precision="float32")


@pytest.mark.parametrize("mode", MODES)
def test_ever_new_shapes_hold_no_more_than_the_budget(mode, monkeypatch):
    monkeypatch.setattr(caches._Budget, "limit", 1 << 20)
    model = Model()
    step = step_for(mode, model, flow.optim.SGD(model.parameters(), 0.01))

    def blocks_after(sizes):
        for size in sizes:
            step(flow.ones(size, 24))
        gc.collect()
        return sys.getallocatedblocks()

    caches.forget_plans()
    warm = blocks_after(range(2, 4))
    assert blocks_after(range(4, 44)) - warm < 15_000


def test_a_plan_larger_than_the_budget_is_still_made_only_once(monkeypatch):
    monkeypatch.setattr(caches._Budget, "limit", 100_000)
    runs = []

    @flow.compile(static=True)
    def long(x):
        runs.append(1)
        for _ in range(200):
            x = (x @ x).tanh()
        return x

    for _ in range(5):
        long(flow.eye(3))
    assert len(runs) <= 2


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({"proc/self/cgroup": "0::/", "cpu.max": "150000 100000", "memory.max": "1048576"}, 2, 1 << 20),
        ({"proc/self/cgroup": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1, None),
        ({"proc/self/cgroup": "0::/a", "a/memory.max": "max", "a/cpu.max": "max 100000"}, 8, None),
        (
            {
                "proc/self/cgroup": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n2:cpuset:/",
                "cpu,cpuacct/cpu.cfs_quota_us": "300000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
            3,
            4096,
        ),
        ({"proc/self/cgroup": "1:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8, None),
        ({}, 8, None),
    ],
)
def test_quotas_and_affinity_are_respected(files, cores, memory, tmp_path, monkeypatch):
    for name, content in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content + "\n")
    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert resources.usable_cores() == cores
    assert resources.usable_memory() == (memory or os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
