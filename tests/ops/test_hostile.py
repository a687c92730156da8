"""Each op, with one argument spoiled at a time: it returns, or raises an ordinary error that names it.

The calls run in a child process, so that a crash or a hang is a failure like any other.
"""

import dataclasses
import inspect
import math
import multiprocessing
import random
import resource
import warnings

import pytest

import fluvial as flow
from tests.ops.checks import RUNS_EVERYTHING, SEED, for_ops, leaves
from tests.ops.rows import Given, call, exactly, x
from tests.ops.table import OPS

CALLS_PER_OP = 150 if RUNS_EVERYTHING else 8
SECONDS_PER_CALL = 60
HUGE = 2**60
NUMBERS = -1, 0, 97, -97, HUGE, -(2**63), 2**70, 1.5, math.nan, math.inf
MISFITS = None, "text", (), (1, 1, 1, 1, 1), (HUGE, HUGE), (-1, 0), x(2).constant


def spoiled_tensors(given):
    shape = given.shape
    shapes = (), shape[1:], (1, *shape), (*shape[:-1], 0), (0, *shape[1:]), tuple(size + 1 for size in shape)
    yield from (dataclasses.replace(given, shape=other, values=None, memory=None) for other in shapes)
    yield from (given.to(dtype) for dtype in ("bool", "int64", "float32", "complex64"))
    for low in -97, 97, HUGE:  # as indices, counts or lengths
        yield dataclasses.replace(given, low=low, high=low + 1, values=None)
    yield from (exactly(math.nan), None, "text", 3)


def spoiled(value):
    if isinstance(value, Given):
        yield from spoiled_tensors(value)
        return
    yield from (*NUMBERS, *MISFITS)
    if isinstance(value, tuple | list):
        for place, item in enumerate(value):
            for other in spoiled_tensors(item) if isinstance(item, Given) else (*NUMBERS, None):
                yield type(value)((*value[:place], other, *value[place + 1 :]))


def optional_names(op, sample):
    """The arguments that the sample leaves at their defaults."""
    try:
        signature = inspect.signature(op.function(flow))
        given = signature.bind_partial(*sample.args, **sample.kwargs).arguments
    except TypeError:
        return []
    return [name for name, p in signature.parameters.items() if p.default is not p.empty and name not in given]


def hostile_calls(op):
    for sample in op.samples:
        args, kwargs = sample.args, sample.kwargs
        for place, value in enumerate(args):
            for other in spoiled(value):
                if place or op.owner != "Tensor" or isinstance(other, Given):  # a method always has its tensor
                    yield (*args[:place], other, *args[place + 1 :]), kwargs
        for name in *kwargs, *optional_names(op, sample):
            for other in spoiled(kwargs.get(name)):
                yield args, kwargs | {name: other}


def complaint_about(op, sample):
    try:
        tensors = sample.tensors(flow)
    except (OverflowError, ValueError):  # the dtype cannot hold the spoiled values
        return None
    try:
        for result in leaves(op.bound(sample)(*tensors)):
            if (
                isinstance(result, flow.Tensor)
                and not result.is_meta
                and math.prod(n or 1 for n in result.shape) < 10**6
            ):
                result.tolist()
    except flow.OutOfMemoryError:
        pass
    except Exception as error:
        is_ordinary = isinstance(error, RuntimeError | ValueError | TypeError | IndexError | OverflowError)
        name = op.short_name.strip("_") if "__" in op.name else op.short_name
        if not is_ordinary or not str(error).startswith((f"{name}:", f"{op.short_name}()")):
            return f"{sample}: {error!r}"
    return None


def chosen_calls(op):
    calls = list(hostile_calls(op))
    chosen = random.Random(f"{SEED} {op}").sample(calls, min(len(calls), CALLS_PER_OP))
    return [call(*args, **kwargs) for args, kwargs in chosen]


def serve(pipe):
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    while True:
        op = OPS[pipe.recv()]
        for sample in chosen_calls(op):
            pipe.send(complaint_about(op, sample))


class Child:
    """One process serves every op, until one of them kills it or hangs."""

    process = None

    def complaints_about(self, op):
        if self.process is None:
            self.pipe, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(target=serve, args=(theirs,))
            self.process.start()
            theirs.close()
        self.pipe.send(OPS.index(op))
        for sample in chosen_calls(op):
            try:
                if not self.pipe.poll(SECONDS_PER_CALL):
                    raise TimeoutError
                yield self.pipe.recv()
            except (EOFError, TimeoutError) as ending:
                self.stop()
                yield f"{sample} {'hangs' if isinstance(ending, TimeoutError) else 'kills the process'}"
                return

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


@pytest.fixture(scope="module")
def child():
    yield (child := Child())
    child.stop()


@for_ops()
@pytest.mark.filterwarnings("ignore:.*fork")
def test_hostile_arguments(op, child):
    if complaints := list(filter(None, child.complaints_about(op))):
        pytest.fail("\n".join(complaints), pytrace=False)
