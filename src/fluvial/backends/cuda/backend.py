"""The CUDA backend's planners. Each has the arguments and the meaning of its twin in `CpuBackend`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluvial.backends.cuda import attention, convolution, cublas, memory, switches
from fluvial.backends.cuda.executable import link
from fluvial.backends.numpy import indexing as numpy_indexing
from fluvial.backends.numpy import loops as numpy_loops
from fluvial.backends.numpy import scans as numpy_scans
from fluvial.backends.numpy import sorting as numpy_sorting
from fluvial.ir import dtypes, grid
from fluvial.ir import language as kl
from fluvial.ir.nest import Apply, Formula, Load, LoopNest, Position, Reducer, Store, copy_nest
from fluvial.ir.steps import HostCall, Operand, Step, contiguous_strides
from fluvial.ir.window import Window
from fluvial.kernels.filters import Filter
from fluvial.kernels.gpu import indexing, loops, products, scans, sorting, trellis, windows
from fluvial.kernels.gpu.complex_numbers import in_real_terms, parts_of
from fluvial.kernels.scans import Scanner

Explain = Callable[[int], Exception]
_ADD = Formula("Add", operator.add, np.add)
_ZERO = Formula("zero", lambda position: kl.constant(0, dtypes.int64), np.zeros_like)


def _by_parts(planner: Callable[..., list[Step]], out: Operand, x: Operand) -> list[Step]:
    """For an op that treats real and imaginary parts alike."""
    return [step for pair in zip(parts_of(out), parts_of(x)) for step in planner(*pair)]


class CudaBackend:
    allocate, link, temporary = staticmethod(memory.allocate), staticmethod(link), staticmethod(grid.temporary)
    convolution_input_grad, convolution_weight_grad = convolution.input_grad, convolution.weight_grad
    attention_grad, attention, convolution = attention.backward, attention.forward, convolution.forward
    max_pool = staticmethod(windows.plan_max_pool)
    search = staticmethod(sorting.plan_search)

    def loops(self, nest: LoopNest) -> list[Step]:
        real = in_real_terms(nest)
        return numpy_loops.loops(nest) if real is None else loops.plan_loops(real)

    def copy(self, out: Operand, source: Operand) -> list[Step]:
        return self.loops(copy_nest(out, source))

    def add(self, out: Operand, a: Operand, b: Operand) -> list[Step]:
        order = sorted(range(len(out.shape)), key=lambda dim: -out.strides[dim])
        operands = tuple(x.permute(order) for x in (a, b, out))
        body = Load(0), Load(1), Apply(_ADD, (0, 1), out.dtype), Store(2, 2)
        return self.loops(LoopNest(body, operands[0].shape, (False,) * len(order), operands))

    def _zero(self, out: Operand) -> list[Step]:
        body, nowhere = (Position(0), Apply(_ZERO, (0,), dtypes.int64), Store(0, 1)), (0,) * len(out.shape)
        return self.loops(LoopNest(body, out.shape, (False,) * len(nowhere), (out,), (nowhere,)))

    def matmul(self, out: Operand, a: Operand, b: Operand, bias: Operand | None, scale: float = 1.0) -> list[Step]:
        if not (a.numel and b.numel and a.dtype in cublas.DATA_TYPES):
            start = self._zero(out) if bias is None else self.copy(out, bias)
            return start + (products.plan_matmul(out, a, b) if a.numel and b.numel else [])
        start = [] if bias is None else self.copy(out, bias)
        return start + cublas.plan_gemm(self, out, a, b, scale, adds=bias is not None)

    def window_sum(self, out: Operand, x: Operand, window: Window) -> list[Step]:
        return _by_parts(lambda out, x: windows.plan_window_sum(out, x, window), out, x)

    def window_spread(self, out: Operand, grad: Operand, window: Window) -> list[Step]:
        return _by_parts(lambda out, grad: windows.plan_window_spread(out, grad, window), out, grad)

    def resample(self, out: Operand, x: Operand, along: Sequence[Filter]) -> list[Step]:
        steps = []
        for dim, filter in enumerate(along, 2):
            shape = *x.shape[:dim], filter.size, *x.shape[dim + 1 :]
            result = out if dim == len(shape) - 1 else grid.temporary(dtypes.widened(out.dtype), shape)
            for parts in zip(parts_of(result), parts_of(x)):
                steps += windows.plan_resample(*parts, dim, filter)
            x = result
        return steps

    def _widened(self, planner: Callable[..., list[Step]], out: Operand, *args: Any) -> list[Step]:
        """For a kernel that takes contiguous floats of at least 32 bits."""

        def staged(x: Any) -> Any:
            fits = not isinstance(x, Operand) or (x.strides == contiguous_strides(x.shape) and x.dtype.itemsize > 2)
            return x if fits else grid.temporary(dtypes.widened(x.dtype), x.shape)

        result, *given = map(staged, (out, *args))
        steps = [step for own, x in zip(given, args) if own is not x for step in self.copy(own, x)]
        return steps + planner(result, *given) + ([] if result is out else self.copy(out, result))

    def path_sums(self, *args: Any) -> list[Step]:
        return self._widened(trellis.plan_path_sums, *args)

    def path_flow(self, *args: Any) -> list[Step]:
        return self._widened(trellis.plan_path_flow, *args)

    def scan(self, scanner: Scanner, out: Operand, sources: Sequence[Operand], dim: int, reverse: bool) -> list[Step]:
        if not out.dtype.is_complex:
            return scans.plan_scan(scanner, out, sources, dim, reverse)
        if scanner.step is operator.add:
            return _by_parts(lambda out, x: scans.plan_scan(scanner, out, [x], dim, reverse), out, sources[0])
        return numpy_scans.scan(scanner, out, sources, dim, reverse)

    def add_rows(self, out: Operand, table: Operand, *entries: Operand) -> list[Step]:
        in_order = switches.algorithms.are_deterministic
        return self._zero(out) + products.plan_add_rows(out, table, *entries, in_order=in_order)

    def gather(self, out: Operand, source: Operand, index: Operand, dim: int, error: Explain) -> list[Step]:
        return _by_parts(lambda out, source: indexing.plan_gather(out, source, index, dim, error), out, source)

    def scatter(
        self, out: Operand, index: Operand, source: Operand, dim: int, accumulate: bool, error: Explain
    ) -> list[Step]:
        def plan(out: Operand, source: Operand) -> list[Step]:
            if not accumulate:
                return indexing.plan_scatter(out, index, source, dim, error)
            if out.dtype in indexing.ADDED_ATOMICALLY and not switches.algorithms.are_deterministic:
                return indexing.plan_scatter_add(out, index, source, dim, error)
            combine = operator.or_ if out.dtype is dtypes.bool else operator.add
            return indexing.plan_scatter_in_order(out, index, source, dim, combine, error)

        return self._accumulated(plan, out, source) if accumulate else _by_parts(plan, out, source)

    def scatter_reduce(
        self, out: Operand, index: Operand, source: Operand, dim: int, reducer: Reducer, error: Explain
    ) -> list[Step]:
        if out.dtype.is_complex:
            return numpy_indexing.scatter_reduce(out, index, source, dim, reducer.reference, error)
        return self._accumulated(
            lambda out, source: indexing.plan_scatter_in_order(out, index, source, dim, reducer.native, error),
            out,
            source,
        )

    def _accumulated(self, planner: Callable[..., list[Step]], out: Operand, source: Operand) -> list[Step]:
        """16-bit floats accumulate in float32."""
        if dtypes.widened(out.dtype) is out.dtype:
            return _by_parts(planner, out, source)
        total, wide = (grid.temporary(dtypes.float32, x.shape) for x in (out, source))
        return self.copy(total, out) + self.copy(wide, source) + planner(total, wide) + self.copy(out, total)

    def ranking(self, out: Operand, x: Operand, descending: bool, start: int) -> list[Step]:
        if not out.numel:
            return []
        steps = sorting.plan_keys(keys := grid.temporary(dtypes.int64, x.shape), x, descending)
        if x.shape[-1] <= sorting.LONGEST_COUNTED:
            return steps + sorting.plan_counting(out, keys, start)

        def by_cupy(xp: Any, out: Any, keys: Any) -> bool:
            out[...] = xp.argsort(keys, kind="stable")[..., start : start + out.shape[-1]]
            return True

        (on_host,) = numpy_sorting.ranking(out, keys, False, start)
        assert isinstance(on_host, HostCall)
        return [*steps, on_host._replace(on_gpu=by_cupy)]


cuda = CudaBackend()
