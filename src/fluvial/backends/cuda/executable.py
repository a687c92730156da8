"""Links steps that use the GPU into a function of buffers.

Steps on the CPU, such as an optimizer's arithmetic on its rate, may lie among the GPU's. Between two transfers they
all run first, and leave each value that a kernel reads in a word of its own. So they never cut a queue short.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluvial.backends import allocator, executable
from fluvial.backends.arena import place_temporaries
from fluvial.backends.cpu import cpu
from fluvial.backends.cuda import failures, memory, runtime
from fluvial.backends.cuda.memory import DeviceMemory
from fluvial.backends.cuda.queues import SCALARS, Queue
from fluvial.backends.executable import Executable
from fluvial.backends.timeline import Label
from fluvial.ir.steps import GridLaunch, HostCall, Launch, LibraryCall, Operand, Step, Temporary, Transfer, span

Part = Callable[[Sequence[Any]], None]
Labelled = list[tuple[Any, Label]]


class HostFallbackWarning(UserWarning):
    """An op has no form for the GPU, so its tensors are copied to the host and back."""

    __module__ = "fluvial.cuda"


def _with_operands(step: Any, change: Callable[[Operand], Operand]) -> Any:
    def changed(arg: Any) -> Any:
        return change(arg) if type(arg) is Operand else list(map(changed, arg)) if type(arg) is list else arg

    if isinstance(step, Launch):
        return step._replace(args=tuple(map(changed, step.args)))
    return step._replace(operands=tuple(map(changed, step.operands)))


def link(steps: Sequence[Step], buffers: int, labels: Sequence[Label] = (Label(),)) -> Executable:
    """As the CPU's `link`. A buffer may be `DeviceMemory`, and is then so in every call."""
    places, sizes = dict[Temporary, int](), []
    for on_gpu in False, True:
        found, size = place_temporaries(steps, on_gpu)
        places |= found
        sizes.append(size)

    def in_arena(operand: Operand) -> Operand:
        if not isinstance(temporary := operand.buffer, Temporary):
            return operand
        return operand._replace(buffer=buffers + temporary.on_gpu, offset=operand.offset + places[temporary])

    labelled = [
        (_with_operands(step, in_arena), labels[number % len(labels)])
        for number, step in enumerate(steps)
        if not isinstance(step, Launch) or step.tasks
    ]
    parts: list[Part] | None = None

    def execute(*args: Any) -> None:
        nonlocal parts
        if any(sizes):
            args += sizes[0] and allocator.allocate(sizes[0]), sizes[1] and memory.allocate(sizes[1])
        if parts is None:
            parts = _parts(labelled, [type(arg) is DeviceMemory for arg in args])
        for part in parts:
            part(args)

    return execute


def _parts(steps: Labelled, on_gpu: list[bool]) -> list[Part]:
    parts, stretch = list[Part](), Labelled()
    for step, label in steps:
        if isinstance(step, Launch | LibraryCall):
            stretch.append((step, label))
            continue
        parts += _stretch(stretch, on_gpu)
        stretch = []
        if isinstance(step, Transfer):
            parts.append(_transfer(step))
        elif any(on_gpu[x.buffer] for x in step.operands):
            parts.append(_on_arrays(step, label))
        else:
            parts += _stretch([(step, label)], on_gpu)
    return parts + _stretch(stretch, on_gpu)


def _stretch(steps: Labelled, on_gpu: list[bool]) -> list[Part]:
    first, queued, scalars = Labelled(), [], 0
    numbers: dict[Any, int] = {SCALARS: 0}  # the CPU's steps get only the CPU's buffers

    def as_scalar(operand: Operand) -> Operand:
        nonlocal scalars
        if on_gpu[operand.buffer]:  # type: ignore[index]
            return operand
        assert span(operand.shape, operand.strides) <= 1, "a kernel on the GPU was given an array on the CPU"
        word, scalars = Operand(SCALARS, operand.dtype, (), (), 8 * scalars), scalars + 1
        if operand.numel or not any(operand.strides):
            first.extend((step, Label(("Scalar",))) for step in cpu.copy(word, operand.view((), ())))
        return word

    for step, label in steps:
        if isinstance(step, GridLaunch | LibraryCall):
            queued.append(_with_operands(step, as_scalar))
        else:
            first.append((step, label))
    renumbered = [
        _with_operands(step, lambda x: x._replace(buffer=numbers.setdefault(x.buffer, len(numbers))))
        for step, _ in first
    ]
    on_host = executable.link(renumbered, len(numbers), [label for _, label in first]) if first else None
    used, queue = list(numbers)[1:], Queue(queued, scalars)
    assert not any(on_gpu[buffer] for buffer in used), "a kernel on the CPU was given an array on the GPU"

    def run(args: Sequence[Any]) -> None:
        sources = queue.new_sources()
        if on_host is not None:
            on_host(sources[1:], *[args[buffer] for buffer in used])
        if queued:
            queue.run(sources, args)

    return [run] if steps else []


def _bytes_of(operand: Operand, args: Sequence[Any]) -> Any:
    buffer = args[operand.buffer]  # type: ignore[index]
    whole = buffer if type(buffer) is DeviceMemory else np.asarray(buffer).reshape(-1).view(np.uint8)
    return whole[operand.offset : operand.offset + span(operand.shape, operand.strides) * operand.dtype.itemsize]


def _transfer(step: Transfer) -> Part:
    def run(args: Sequence[Any]) -> None:
        destination, source = (_bytes_of(operand, args) for operand in step.operands)
        if type(destination) is DeviceMemory:
            memory.upload(destination, source, step.waits)
        else:
            failures.fetch(destination, source)

    return run


def _on_arrays(step: HostCall, label: Label) -> Part:
    """By the step's form for CuPy's arrays. Failing that, on copies, of which those that change are copied back."""

    def array(operand: Operand, own: Any) -> Any:
        if type(own) is DeviceMemory:
            return own.as_cupy(operand.shape, operand.dtype._numpy, operand.strides)
        strides = [stride * operand.dtype.itemsize * bool(operand.numel) for stride in operand.strides]
        return np.ndarray(operand.shape, operand.dtype._numpy, own, 0, strides)

    def run(args: Sequence[Any]) -> None:
        memories = [_bytes_of(operand, args) for operand in step.operands]
        runtime.current_stream()
        if step.on_gpu is not None and step.on_gpu(runtime.cupy(), *map(array, step.operands, memories)):
            return
        dtype = step.operands[-1].dtype._name
        warnings.warn(f"{'+'.join(label.ops)} of {dtype} runs on the host, not on the GPU.", HostFallbackWarning, 1)
        before = list(map(failures.on_host, memories))
        after = [host if host is own else host.copy() for host, own in zip(before, memories)]
        with np.errstate(all="ignore"):
            step.function(*map(array, step.operands, after))
        for own, old, new in zip(memories, before, after):
            if new is not own and (changed := old != new).any():
                # Another operand may lie in this one's gaps, and have been written already.
                memory.upload(own, np.where(changed, new, failures.on_host(own)), waits=True)

    return run
