"""Datasets, samplers and the loader, against PyTorch's; and what becomes of workers that fail."""

import collections
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.utils import data

pytestmark = pytest.mark.filterwarnings("ignore")
Pair = collections.namedtuple("Pair", "left right")


def plain(value):
    if isinstance(value, flow.Tensor | torch.Tensor):
        return str(value.dtype).partition(".")[2], value.tolist()
    if isinstance(value, dict | list | tuple):
        return type(value), [plain(item) for item in (value.items() if isinstance(value, dict) else value)]
    return value


def examples(library):
    table = library.arange(7 * 5000.0).view(7, -1)
    return [
        {"row": table[n], "array": np.full(2, n, "i2"), "mixed": (n, n / 2, "text", Pair(True, np.float32(n)))}
        for n in range(7)
    ]


def stream(library):
    class Stream(library.utils.data.IterableDataset):
        def __iter__(self):
            info = library.utils.data.get_worker_info()
            return iter(range(7) if info is None else range(100 * info.id, 100 * info.id + 2 + 5 * info.id))

    return Stream()


@pytest.mark.parametrize("make", [examples, stream])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("options", [{"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}])
def test_batches_are_pytorchs(make, workers, options):
    ours, theirs = (lib.utils.data.DataLoader(make(lib), num_workers=workers, **options) for lib in (flow, torch))
    assert plain(list(ours)) == plain(list(theirs))
    assert make is stream or len(ours) == len(theirs)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"num_workers": -1},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "teleport"},
    ],
)
def test_clashing_options_are_refused(options):
    for library in flow, torch:
        with pytest.raises(ValueError):
            library.utils.data.DataLoader([0], **options)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("length, ranks", [(10, 3), (2, 5), (6, 2)])
def test_ranks_share_a_dataset_as_in_pytorch(length, ranks, drop_last):
    def shares(library, shuffle, epoch=0):
        kind = library.utils.data.DistributedSampler
        for sampler in (kind(range(length), ranks, rank, shuffle, drop_last=drop_last) for rank in range(ranks)):
            sampler.set_epoch(epoch)
            yield list(sampler)

    assert list(shares(flow, False)) == list(shares(torch, False))
    taken = [index for share in shares(flow, True) for index in share]
    assert len(set(taken)) == min(len(taken), length)
    assert length < 10 or list(shares(flow, True)) == list(shares(flow, True)) != list(shares(flow, True, 1))


def test_shuffling_follows_the_seed_and_not_the_workers():
    def epochs(**options):
        flow.manual_seed(0)
        loader = data.DataLoader(range(20), 4, shuffle=True, **options)
        return [flow.cat(list(loader)).tolist() for _ in range(2)]

    first, second = epochs()
    assert first != second and sorted(first) == sorted(second) == list(range(20))
    assert epochs(num_workers=3) == epochs(num_workers=2, persistent_workers=True) == [first, second]


class Noise(data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return flow.rand(()).item(), np.random.rand(), random.random()


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_each_worker_and_epoch_has_its_own_seed(context):
    def epoch(seed):
        generator = flow.Generator().manual_seed(seed)
        return list(data.DataLoader(Noise(), None, num_workers=2, generator=generator, multiprocessing_context=context))

    first = epoch(0)
    assert len({number for example in first for number in example}) == 12
    assert context == "spawn" or first == epoch(0) != epoch(1)


class Faulty(data.Dataset):
    def __init__(self, fault):
        self.fault = fault

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.fault() if index == 2 else index


@pytest.mark.parametrize(
    "fault, kind, complaint",
    [
        (lambda: {}["label"], KeyError, r"worker process 0\.\nOriginal Traceback[\s\S]*'label'"),
        (lambda: b"\xff".decode(), RuntimeError, "UnicodeDecodeError"),
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (lambda: lambda: "cannot be pickled", Exception, "pickle"),
    ],
)
def test_a_workers_exception_is_raised_and_the_epoch_can_go_on(fault, kind, complaint):
    batches = iter(data.DataLoader(Faulty(fault), None, num_workers=2))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(kind, match=complaint):
        next(batches)
    assert list(batches) == [3, 4, 5]


@pytest.mark.parametrize(
    "fault, options, complaint",
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, "exited unexpectedly.*SIGKILL"),
        (lambda: sys.exit(3), {"persistent_workers": True}, "exit code 3"),
        (lambda: time.sleep(600), {"timeout": 0.5}, "timed out"),
    ],
)
def test_a_dead_or_stuck_worker_is_an_error(fault, options, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        list(data.DataLoader(Faulty(fault), num_workers=2, **options))
    assert not multiprocessing.active_children()


def test_a_failed_start_is_raised():
    with pytest.raises(ZeroDivisionError):
        list(data.DataLoader(range(4), num_workers=1, worker_init_fn=lambda number: 1 / number))


@pytest.mark.parametrize("in_order", [True, False])
def test_persistent_workers_start_afresh_after_an_early_exit(in_order):
    loader = data.DataLoader(range(9), None, num_workers=2, persistent_workers=True, in_order=in_order)
    next(iter(loader))
    workers = multiprocessing.active_children()
    assert sorted(loader) == list(range(9)) and multiprocessing.active_children() == workers
    del loader
    assert not multiprocessing.active_children()


def test_large_tasks_and_answers_neither_block_nor_leak():
    def open_files():
        return len(os.listdir("/dev/fd"))

    before = open_files()
    kept = list(data.DataLoader(range(10**6), 10**5, num_workers=2, collate_fn=lambda n: (flow.tensor(n), n)))
    assert flow.cat([tensor for tensor, _ in kept]).equal(flow.arange(10**6)) and open_files() <= before


def test_workers_end_when_their_parent_is_killed():
    program = """
import os, signal, fluvial as flow
batches = iter(flow.utils.data.DataLoader(range(99), None, num_workers=2))
print(next(batches), next(batches), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    # The workers hold the output pipe, so this returns only once they are gone.
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120).stdout == b"0 1\n"


def test_splits_and_combinations():
    parts = data.random_split(data.TensorDataset(flow.arange(10)), [0.5, 0.25, 0.25], flow.Generator())
    assert list(map(len, parts)) == [6, 2, 2]
    ([joined],) = data.DataLoader(parts[0] + parts[1] + parts[2], 10)
    assert joined.sort().values.equal(flow.arange(10))
    with pytest.raises(ValueError, match="add up to 10"):
        data.random_split(range(10), [4, 5])


@pytest.mark.parametrize("library", [flow, torch])
def test_rows_gathered_at_once_are_those_taken_one_by_one(library):
    class Doubled(library.utils.data.TensorDataset):
        def __getitem__(self, index):
            return [2 * row for row in super().__getitem__(index)]

    tables = library.arange(10.0).view(5, 2), library.arange(5)
    for kind in library.utils.data.TensorDataset, Doubled:
        dataset = library.utils.data.Subset(kind(*tables), [4, -5, 2])
        expected = library.utils.data.default_collate([dataset[index] for index in range(3)])
        assert plain(list(library.utils.data.DataLoader(dataset, 3))) == plain([expected])


def test_a_tensor_as_an_index_is_left_alone():
    assert data.ConcatDataset(["ab", "c"])[index := flow.tensor(-1)] == "c" and index == -1
