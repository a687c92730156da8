"""Time usual ops, at a small and a large size, beside PyTorch in the same process.

A time is the best of several batches of calls, in microseconds. The libraries take turns, with a pause between them in
which the other's idle threads go to sleep.
"""

import argparse
import re
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import fluvial as flow

SIDES = {"small": 16, "large": 1024}
# Each is an expression in `lib`, its functions `F`, and the tensors of `operands`.
OPS = {
    "add": "x + y",
    "add a row": "x + row",
    "multiply by a number": "x * 2.0",
    "add in place": "scratch.add_(y)",
    "compare": "x > y",
    "where": "lib.where(mask, x, y)",
    "masked_fill": "x.masked_fill(mask, 0.0)",
    "clamp": "x.clamp(-1.0, 1.0)",
    "exp": "x.exp()",
    "log": "positive.log()",
    "sqrt": "positive.sqrt()",
    "tanh": "x.tanh()",
    "sigmoid": "x.sigmoid()",
    "relu": "F.relu(x)",
    "gelu": "F.gelu(x)",
    "silu": "F.silu(x)",
    "to bfloat16": "x.to(lib.bfloat16)",
    "sum": "x.sum()",
    "sum of rows": "x.sum(1)",
    "sum of columns": "x.sum(0)",
    "mean": "x.mean(1)",
    "var": "x.var(1)",
    "max with indices": "x.max(1)",
    "argmax": "x.argmax(1)",
    "cumsum": "x.cumsum(1)",
    "softmax": "x.softmax(1)",
    "layer_norm": "F.layer_norm(x, row.shape, row, row)",
    "cross_entropy": "F.cross_entropy(x, index)",
    "dropout": "F.dropout(x, 0.1)",
    "randn": "lib.randn(x.shape)",
    "zeros": "lib.zeros(x.shape)",
    "clone": "x.clone()",
    "transposing copy": "x.t().contiguous()",
    "view": "x.view(-1)",
    "slice": "x[1:, :3]",
    "cat": "lib.cat([x, y], 1)",
    "stack": "lib.stack([x, y])",
    "index by a tensor": "x[index]",
    "embedding": "F.embedding(index, x)",
    "gather": "x.gather(1, indices)",
    "scatter_add": "x.scatter_add(1, indices, y)",
    "sort": "x.sort(1)",
    "topk": "x.topk(5)",
    "matmul": "x @ y",
    "matrix times vector": "x @ row",
    "linear": "F.linear(x, y, row)",
    "attention": "F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)",
    "attention with dropout": "F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.1)",
    "conv2d": "F.conv2d(image, filters, padding=1)",
    "depthwise conv2d": "F.conv2d(image, depthwise, padding=1, groups=len(depthwise))",
    "batch_norm": "F.batch_norm(image, None, None, training=True)",
    "max_pool2d": "F.max_pool2d(image, 3, 2, 1)",
    "bilinear resize": "F.interpolate(image, scale_factor=2, mode='bilinear')",
}


def operands(lib: Any, side: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    channels, pixels = max(side // 16, 4), max(side // 16, 8)
    shapes = {"x": (side, side), "y": (side, side), "scratch": (side, side), "row": (side,)}
    shapes |= {"image": (4, channels, pixels, pixels), "filters": (channels, channels, 3, 3)}
    shapes |= {"depthwise": (channels, 1, 3, 3), "heads": (2, 4, side // 2, max(side // 16, 8))}
    arrays: dict[str, Any] = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays |= {"positive": np.abs(arrays["x"]), "mask": arrays["y"] > 0}
    arrays |= {"index": rng.integers(side, size=side), "indices": rng.integers(side, size=(side, side))}
    return {"lib": lib, "F": lib.nn.functional} | {name: lib.tensor(array) for name, array in arrays.items()}


def microseconds(run: Callable[[int], float]) -> float:
    time.sleep(0.05)
    run(2)  # compiles, and wakes the threads
    count = max(1, round(0.01 / run(1)))
    return min(run(count) for _ in range(5)) / count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression on the ops' names")
    only = parser.parse_args().only
    scopes = {size: [operands(lib, side) for lib in (torch, flow)] for size, side in SIDES.items()}
    print(f"{'':22}" + "".join(f"{f'{size}: PyTorch':>18}{'fluvial':>10}{'speed':>8}" for size in SIDES))
    speeds: dict[str, dict[str, float]] = {size: {} for size in SIDES}
    for name in filter(re.compile(only).search, OPS):
        line = f"{name:22}"
        for size in SIDES:
            timers = [timeit.Timer(OPS[name], globals=scope).timeit for scope in scopes[size]]
            theirs, ours = np.min([list(map(microseconds, timers)) for _ in range(3)], 0)
            speeds[size][name] = theirs / ours
            line += f"{theirs:18.1f}{ours:10.1f}{theirs / ours:7.2f}x"
        print(line, flush=True)
    for size, found in speeds.items():
        slow = ", ".join(name for name in found if found[name] < 0.5) or "none"
        print(f"{size}: geometric mean {statistics.geometric_mean(found.values() or [1]):.2f}x; under 0.5x: {slow}")


if __name__ == "__main__":
    main()
