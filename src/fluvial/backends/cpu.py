"""The CPU backend: generated kernels where they exist, and NumPy for the remaining dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluvial.backends.allocator import allocate
from fluvial.backends.executable import link
from fluvial.backends.llvm.processor import host
from fluvial.backends.numpy import attention as numpy_attention
from fluvial.backends.numpy import bags as numpy_bags
from fluvial.backends.numpy import convolution as numpy_convolution
from fluvial.backends.numpy import gemm as numpy_gemm
from fluvial.backends.numpy import indexing as numpy_indexing
from fluvial.backends.numpy import loops as numpy_loops
from fluvial.backends.numpy import pooling as numpy_pooling
from fluvial.backends.numpy import scans as numpy_scans
from fluvial.backends.numpy import sorting as numpy_sorting
from fluvial.backends.numpy import trellis as numpy_trellis
from fluvial.ir import dtypes
from fluvial.ir.nest import LoopNest, Reducer, copy_nest
from fluvial.ir.steps import Operand, Step, contiguous_strides, temporary
from fluvial.kernels import attention, bags, convolution, gemm, indexing, loops, pooling, scans, sorting, trellis

Planner = Callable[..., list[Step]]
Explain = Callable[[int], Exception]
_LONGEST_INSERTION_SORT = 8


def _for_floats(native: Planner, reference: Planner, outputs: int = 1) -> Planner:
    """An op with kernels for float32 and float64. 16-bit floats pass through float32 temporaries."""

    def plan(backend: CpuBackend, *args: Any) -> list[Step]:
        narrow = {
            index: temporary(dtypes.float32, arg.shape if index < outputs else _distinct(arg).shape)
            for index, arg in enumerate(args)
            if isinstance(arg, Operand) and dtypes.widened(arg.dtype) is not arg.dtype
        }
        before, after, widened = [], [], list(args)
        for index, wide in narrow.items():
            widened[index] = wide if index < outputs else wide.expand(args[index].shape)
            if index < outputs:
                after += backend.copy(args[index], wide)
            else:
                before += backend.copy(wide, _distinct(args[index]))
        is_native = backend.generates_code and widened[0].dtype.is_floating_point
        return before + (native(host().target, *widened) if is_native else reference(*widened)) + after

    return plan


def _on_contiguous(planner: Planner) -> Planner:
    """An op whose kernels take contiguous operands. Others pass through temporaries."""

    def plan(backend: CpuBackend, *args: Any) -> list[Step]:
        steps, dense = [], list(args)
        for index, arg in enumerate(args):
            if isinstance(arg, Operand) and arg.strides != contiguous_strides(arg.shape):
                dense[index] = temporary(arg.dtype, arg.shape)
                steps += backend.copy(dense[index], arg)
        return steps + planner(backend, *dense)

    return plan


def _distinct(operand: Operand) -> Operand:
    """`operand` without its broadcast repeats."""
    shape = [size if stride else min(size, 1) for size, stride in zip(operand.shape, operand.strides)]
    return operand.view(shape, operand.strides)


class CpuBackend:
    """Each method plans one op: it takes the outputs, then the inputs, as `Operand`s, and returns steps."""

    generates_code = True  # when false, everything runs on NumPy, the reference
    allocate, link, temporary = staticmethod(allocate), staticmethod(link), staticmethod(temporary)

    matmul = _for_floats(gemm.plan_matmul, numpy_gemm.matmul)
    attention_grad = _for_floats(attention.plan_attention_grad, numpy_attention.attention_grad, outputs=3)
    attention = _for_floats(attention.plan_attention, numpy_attention.attention, outputs=2)
    convolution_input_grad = _for_floats(
        convolution.plan_convolution_input_grad, numpy_convolution.convolution_input_grad
    )
    convolution_weight_grad = _for_floats(
        convolution.plan_convolution_weight_grad, numpy_convolution.convolution_weight_grad
    )
    convolution = _for_floats(convolution.plan_convolution, numpy_convolution.convolution)
    max_pool = _for_floats(pooling.plan_max_pool, numpy_pooling.max_pool, outputs=2)
    window_sum = _for_floats(pooling.plan_window_sum, numpy_pooling.window_sum)
    window_spread = _for_floats(pooling.plan_window_spread, numpy_pooling.window_spread)
    resample = _for_floats(pooling.plan_resample, numpy_pooling.resample)
    path_sums = _on_contiguous(_for_floats(trellis.plan_path_sums, numpy_trellis.path_sums))
    path_flow = _on_contiguous(_for_floats(trellis.plan_path_flow, numpy_trellis.path_flow))

    def loops(self, nest: LoopNest) -> list[Step]:
        if self.generates_code and loops.is_native(host().target, nest):
            return loops.plan_loops(host().target, nest)
        return numpy_loops.loops(nest)

    def copy(self, out: Operand, source: Operand) -> list[Step]:
        return self.loops(copy_nest(out, source))

    def scan(
        self, scanner: scans.Scanner, out: Operand, sources: Sequence[Operand], dim: int, reverse: bool
    ) -> list[Step]:
        if self.generates_code and scans.is_native(out.dtype):
            return scans.plan_scan(host().target, scanner, out, sources, dim, reverse)
        return numpy_scans.scan(scanner, out, sources, dim, reverse)

    def add_rows(self, out: Operand, table: Operand, *entries: Operand) -> list[Step]:
        if not self.generates_code:
            return numpy_bags.add_rows(out, table, *entries)
        if table.strides[-1] == 1:
            return bags.plan_add_rows(host().target, out, table, *entries)
        dense = temporary(table.dtype, table.shape)
        return self.copy(dense, table) + bags.plan_add_rows(host().target, out, dense, *entries)

    def gather(self, out: Operand, source: Operand, index: Operand, dim: int, error: Explain) -> list[Step]:
        if self.generates_code and indexing.is_native(out.dtype, False):
            return indexing.plan_gather(host().target, out, source, index, dim, error)
        return numpy_indexing.gather(out, source, index, dim, error)

    def scatter(
        self, out: Operand, index: Operand, source: Operand, dim: int, accumulate: bool, error: Explain
    ) -> list[Step]:
        if self.generates_code and indexing.is_native(out.dtype, accumulate):
            return indexing.plan_scatter(host().target, out, index, source, dim, accumulate, error)
        return numpy_indexing.scatter(out, index, source, dim, accumulate, error)

    def scatter_reduce(
        self, out: Operand, index: Operand, source: Operand, dim: int, reducer: Reducer, error: Explain
    ) -> list[Step]:
        if self.generates_code and indexing.is_native(out.dtype, accumulate=True):
            return indexing.plan_scatter_reduce(host().target, out, index, source, dim, reducer.native, error)
        return numpy_indexing.scatter_reduce(out, index, source, dim, reducer.reference, error)

    def ranking(self, out: Operand, x: Operand, descending: bool, start: int) -> list[Step]:
        if not self.generates_code:
            return numpy_sorting.ranking(out, x, descending, start)
        target, length, count = host().target, x.shape[-1], out.shape[-1]
        can_insert = not start and count <= max(_LONGEST_INSERTION_SORT, min(sorting.MOST_LEADERS, length // 256))
        counts = sorting.counting_pays(target, x) and (not can_insert or 4 < length <= 8 * count)
        inserts = can_insert and not counts
        # Both kernels are in every plan, so that a new shape needs no new code.
        steps = sorting.plan_counting(target, out, x, descending, start, runs=counts)
        steps += sorting.plan_leaders(target, out, x, descending, runs=inserts)
        return steps if counts or inserts else steps + numpy_sorting.ranking(out, x, descending, start)

    def search(self, out: Operand, sequence: Operand, values: Operand, right: bool) -> list[Step]:
        if self.generates_code:
            return sorting.plan_search(host().target, out, sequence, values, right)
        return numpy_sorting.search(out, sequence, values, right)


cpu = CpuBackend()
