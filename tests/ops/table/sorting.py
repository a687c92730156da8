import math

from tests.ops.rows import WITH_NAN, Op, call, each, exactly, index, positive, x

# PyTorch leaves the indices of ties open in all but a stable `sort` and `median`, so the others get distinct values.
DISTINCT = exactly([[3, 9, 1, 7, 5], [8, 0, 6, 2, 4]])
TIES = exactly([[1, 3, 3, 1, 3], [2, 0, 0, 2, 1]])
SORTED = exactly([[0, 1, 1, 2], [-2, 0, 1, 3]]).constant
EDGES = exactly([-2, 0, 1, 2]).constant
BAD_DIM = [call(x(2, 3), 2), call(x(2), 0.5), call([1.0], 0)]
COUNTS = exactly([2, 0, 2, 5], "int64")

OPS = [
    *each("sort argsort", call(x(3, 37), stable=True), call(x(2, 5, 3), 1, True),
          call(TIES, descending=True, stable=True),
          call(WITH_NAN, 0), call(x()), call(x(0, 3), 0), bad=[*BAD_DIM, call(x(2).to("complex64"))]),
    Op("msort", call(x(4, 3)), call(x()), bad=[call([1.0])]),
    Op("topk", call(DISTINCT, 2), call(DISTINCT, 1, 0, False), call(DISTINCT, 0), call(x(), 1),
       bad=[call(x(3), 4), call(x(3), -1), call(x(3), 1.0), call(x(3), 1, 1)]),
    Op("kthvalue", call(DISTINCT, 2), call(DISTINCT, 1, 0, True), call(DISTINCT, 5), call(x(), 1),
       bad=[call(x(3), 4), call(x(3), 0), call(x(0), 1), call(x(3), 1, 1)]),
    *each("median nanmedian", call(x(3, 6), 1), call(TIES), call(TIES, 0, True), call(WITH_NAN, 1), call(WITH_NAN),
          call(x(), 0), bad=[*BAD_DIM, call(x(0), 0)]),
    Op("mode", call(TIES), call(TIES, 0, True), call(x()), call(x(0, 2)), bad=[*BAD_DIM, call(x(0))]),
    *each("quantile nanquantile", call(x(3, 6), 0.3, 1), call(x(5, 2), x(3, low=0, high=1), keepdim=True),
          call(WITH_NAN, 0.4, 0, interpolation="lower"), call(x(6), 0.5, interpolation="midpoint"),
          call(x(6), 0.5, interpolation="nearest"), call(x(), 1, 0, interpolation="higher"),
          bad=[call(x(3), 1.5), call(x(3), math.nan), call(x(3), exactly([-1])), call(x(0), 0.5),
               call(x(3), 0.5, interpolation="cubic"), call(x(3), x(1, 1))]),
    Op("searchsorted", call(SORTED, x(2, 5)), call(EDGES, x(2, 3), right=True, out_int32=True), call(EDGES, 1),
       call(exactly([2, 0, 1]), x(4), side="right", sorter=exactly([1, 2, 0], "int64")), call(x(0), x(2)),
       bad=[call(SORTED, x(3, 1)), call(SORTED, 1), call(x(), x()), call(EDGES, x(2), side="left", right=True),
            call(EDGES, x(2), sorter=exactly([0, 1, 2, 4], "int64"))]),
    Op("bucketize", call(x(2, 3), EDGES), call(TIES, EDGES, right=True), call(0.5, EDGES), bad=[call(x(2), SORTED)]),
    Op("isin", call(TIES, EDGES), call(WITH_NAN, WITH_NAN.laid("contiguous"), invert=True), call(1, TIES),
       call(TIES, 3), call(x(2), x(0)),
       bad=[call(1, 1)]),
    Op("count_nonzero", call(TIES), call(TIES, 1), call(WITH_NAN, (0, 1)), call(x(0, 2), 0), bad=BAD_DIM),
    Op("nonzero", call(TIES), call(TIES, as_tuple=True), call(x()), call(x(), as_tuple=True), call(x(0, 2)),
       call(index(2, 2, 3, 4)), bad=[call([1])], reads_values=True),
    Op("argwhere", call(TIES), call(WITH_NAN), call(x()), reads_values=True),
    Op("nonzero_static", call(TIES, size=3), call(TIES, size=11, fill_value=7), call(x(0, 2), size=2),
       call(x(), size=1), bad=[call(x(2), size=-1)]),
    *each("unique unique_consecutive", call(TIES, return_inverse=True, return_counts=True), call(x()), call(x(0, 2)),
          call(exactly([[1, 0, 0, 1], [2, 5, 5, 2]]), return_inverse=True, return_counts=True, dim=1),
          call(x(0, 2), return_counts=True, dim=0), bad=[call(x(2), dim=1), call(x(2, 0), dim=0)], reads_values=True,
          unlike=["strides"]),
    Op("bincount", call(COUNTS), call(COUNTS, x(4), 8), call(index(1, 0), minlength=2),
       bad=[call(x(2)), call(exactly([-1], "int64")), call(COUNTS, x(3)), call(COUNTS, minlength=-1)],
       reads_values=True),
    Op("histc", call(x(5, 9).constant, 4), call(WITH_NAN, 3, 0, 3), call(exactly([2, 2]).constant, 3),
       call(x(0).constant, 2),
       bad=[call(x(2), 0), call(x(2), 2, 1, 0), call(WITH_NAN, 2)], unlike=["bfloat16", "float16"]),
    Op("histogram", call(x(5, 9).constant, 4), call(x(9).constant, EDGES, weight=positive(9).constant, density=True),
       call(WITH_NAN, 2, range=(0, 2)), call(x(0).constant, 2),
       bad=[call(x(2), 0), call(x(2), x(2, 2)), call(WITH_NAN, 2), call(x(2), 2, weight=x(3))],
       unlike=["bfloat16", "float16"]),
    Op("histogramdd", call(x(20, 2).constant, [2, 3]), call(x(3, 4, 2).constant, (EDGES, EDGES), density=True),
       call(x(9, 1).constant, 2, range=[0, 1], weight=x(9).constant), bad=[call(x(2), 2), call(x(4, 2), [2])],
       unlike=["bfloat16", "float16", "aliasing"]),
]  # fmt: skip
