"""The native thread pool, written in the kernel language.

Threads claim tasks one at a time, so a thread that loses its core holds nobody up for longer than a task. The caller
claims from the front and workers from the back, which tends to keep the same data on the same core from op to op.
Idle workers spin for a moment, then sleep.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import warnings

import numpy as np

from fluvial.backends.llvm import jit
from fluvial.backends.resources import usable_cores
from fluvial.ir import language as kl
from fluvial.ir.code import Type
from fluvial.ir.dtypes import int32, int64
from fluvial.ir.kernel import CULPRIT, FAILED, trace_function

# Words of the shared state. Those that threads fight over have a cache line each.
_UNCLAIMED, _FINISHED, _IN_USE, _SLEEPERS, _MUTEX, _WAKE_UP = range(0, 96, 16)
_KERNEL, _WORDS, _SCRATCH_BYTES, _THREADS, _STARTED, _NUMBERED, _SCRATCH_KEY, _WORKER = range(96, 104)
_STATE_WORDS = 104

OUT_OF_MEMORY = 2  # a value of a launch's FAILED word
MAX_TASKS = 2**31 - 1
_MAX_THREADS = 1024
_SPINS_PER_YIELD, _YIELDS_BEFORE_SLEEP = 128, 512
_CACHE_LINE = 64


def _own_scratch(state: kl.Pointer, nbytes: kl.Value) -> kl.Value:
    """The address of this thread's scratch, grown to `nbytes`; 0 if memory ran out. A header holds its size."""
    found = kl.Variable(1)
    with kl.when(nbytes > 0):
        block = kl.Variable(kl.call("pthread_getspecific", state[_SCRATCH_KEY]))
        size = kl.Variable(0)
        with kl.when(block.value != 0):
            size.value = kl.Pointer.at(block.value, int64)[0]
        with kl.when(size.value < nbytes):
            kl.call("free", block.value)
            block.value = kl.call("aligned_alloc", _CACHE_LINE, (nbytes + 2 * _CACHE_LINE) & -_CACHE_LINE)
            kl.call("pthread_setspecific", state[_SCRATCH_KEY], block.value)
            with kl.when(block.value != 0):
                kl.Pointer.at(block.value, int64)[0] = nbytes
        found.value = kl.select(block.value != 0, block.value + _CACHE_LINE, 0)
    return found.value


def _run_task(state: kl.Pointer, kernel: kl.Value, words: kl.Pointer, task: kl.Value, nbytes: kl.Value) -> None:
    scratch = _own_scratch(state, nbytes)
    with kl.when(scratch != 0):
        kl.call(kernel, words, task, scratch)
    with kl.otherwise():
        words[FAILED], words[CULPRIT] = OUT_OF_MEMORY, nbytes


def _unclaimed(state: kl.Pointer) -> tuple[kl.Value, kl.Value, kl.Value]:
    """The range of unclaimed tasks is one word, so that either end is claimed by one swap."""
    word = (state + _UNCLAIMED).atomic_load()
    return word, word & 0xFFFFFFFF, word >> 32


def _has_work(state: kl.Pointer) -> kl.Value:
    _, first, end = _unclaimed(state)
    return first < end


def _claim_and_run(state: kl.Pointer, from_front: bool) -> None:
    word, first, end = _unclaimed(state)
    with kl.when(first < end):
        claimed = (state + _UNCLAIMED).compare_and_swap(word, word + (1 if from_front else -(1 << 32)))
        # The job cannot end before this task does, so only now is it safe to read.
        with kl.when(claimed):
            words = kl.Pointer.at(state[_WORDS], int64)
            _run_task(state, state[_KERNEL], words, first if from_front else end - 1, state[_SCRATCH_BYTES])
            (state + _FINISHED).atomic_add(1)


def _spin(spins: kl.Variable) -> None:
    kl.pause()
    spins.value += 1
    with kl.when(spins.value % _SPINS_PER_YIELD == 0):
        kl.call("sched_yield")


def _worker(state: kl.Pointer) -> None:
    number = (state + _NUMBERED).atomic_add(1) + 1
    spins = kl.Variable(0)
    with kl.repeat(lambda: number > 0):
        wanted = number < (state + _THREADS).atomic_load()
        with kl.when(wanted & _has_work(state)):
            _claim_and_run(state, from_front=False)
            spins.value = 0
        with kl.otherwise():
            _spin(spins)
        with kl.when(~wanted | (spins.value > _SPINS_PER_YIELD * _YIELDS_BEFORE_SLEEP)):
            kl.call("pthread_mutex_lock", state + _MUTEX)
            (state + _SLEEPERS).atomic_add(1)
            with kl.when(~(wanted & _has_work(state))):
                kl.call("pthread_cond_wait", state + _WAKE_UP, state + _MUTEX)
            (state + _SLEEPERS).atomic_add(-1)
            kl.call("pthread_mutex_unlock", state + _MUTEX)
            spins.value = 0


def run_tasks(state: kl.Pointer, kernel: kl.Value, words: kl.Pointer, tasks: kl.Value, nbytes: kl.Value) -> None:
    """Emit code that runs every task of a launch: on the pool, or alone if another thread is using it."""
    shared = kl.Variable((tasks > 1) & (state[_THREADS] > 1))
    with kl.when(shared.value):
        shared.value = (state + _IN_USE).compare_and_swap(0, 1)
    with kl.when(shared.value):
        for started in kl.loop(state[_STARTED], state[_THREADS] - 1):
            # If a thread cannot be made, the others do its share.
            kl.call("pthread_create", kl.local(int64, 1), 0, state[_WORKER], state, returns=int32)
            state[_STARTED] = started + 1
        state[_KERNEL], state[_WORDS], state[_SCRATCH_BYTES], state[_FINISHED] = kernel, words.address(), nbytes, 0
        (state + _UNCLAIMED).atomic_store(tasks << 32)
        with kl.when((state + _SLEEPERS).atomic_load() > 0):
            kl.call("pthread_mutex_lock", state + _MUTEX)
            kl.call("pthread_cond_broadcast", state + _WAKE_UP)
            kl.call("pthread_mutex_unlock", state + _MUTEX)
        with kl.repeat(lambda: _has_work(state)):
            _claim_and_run(state, from_front=True)
        spins = kl.Variable(0)
        with kl.repeat(lambda: (state + _FINISHED).atomic_load() < tasks):
            _spin(spins)
        (state + _IN_USE).atomic_store(0)
    with kl.otherwise():
        for task in kl.loop(tasks):
            _run_task(state, kernel, words, task, nbytes)


def _default_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if requested.isdecimal() and int(requested):
        return min(int(requested), _MAX_THREADS)
    if requested:
        warnings.warn(f"OMP_NUM_THREADS must be positive, but is {requested!r}. Using every core.", stacklevel=1)
    return min(usable_cores(), _MAX_THREADS)


_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype = ctypes.c_void_p
# Never freed: workers read it while Python exits.
_address: int = _libc.aligned_alloc(ctypes.c_size_t(_CACHE_LINE), ctypes.c_size_t(8 * _STATE_WORDS))
_state = np.ctypeslib.as_array((ctypes.c_int64 * _STATE_WORDS).from_address(_address))
_state[:] = 0
_state[_THREADS] = _default_threads()


def _word(index: int) -> ctypes.c_void_p:
    return ctypes.c_void_p(_address + 8 * index)


def _forget_workers() -> None:
    _state[:_KERNEL] = _state[_STARTED] = _state[_NUMBERED] = 0
    _libc.pthread_mutex_init(_word(_MUTEX), None)
    _libc.pthread_cond_init(_word(_WAKE_UP), None)


_forget_workers()
_libc.pthread_key_create(_word(_SCRATCH_KEY), _libc.free)
os.register_at_fork(after_in_child=_forget_workers)


@functools.cache
def state_address() -> int:
    """What `run_tasks` needs as its `state`. Threads start with the first launch that can use them."""
    _state[_WORKER] = jit.load(trace_function(_worker, [Type(int64, is_pointer=True)]))
    return _address


def get_num_threads() -> int:
    """The number of threads that kernels run on: `OMP_NUM_THREADS`, or else the cores this process may use."""
    return int(_state[_THREADS])


def set_num_threads(num: int, /) -> None:
    """Run kernels on `num` threads, the caller's included. Results do not depend on it."""
    if not 1 <= operator.index(num) <= _MAX_THREADS:
        raise RuntimeError(f"set_num_threads: expected a number from 1 to {_MAX_THREADS}, but got {num}.")
    _state[_THREADS] = num
