"""Large float32 products in GFLOP/s, beside NumPy's OpenBLAS and the processor's own limit.

Set OMP_NUM_THREADS=1 for one thread. Each figure is the best of several rounds, in which the entrants take turns.
"""

import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import fluvial as flow
from fluvial.backends.executable import link
from fluvial.backends.llvm.processor import host
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand

STEPS, CHAINS, ROUNDS = 1 << 22, 12, 6


@kl.kernel
def multiply_add_chains(values: kl.Pointer, *, lanes: int) -> None:
    """Enough independent sums to hide the latency, with nothing read from memory."""
    factor = values.load(lanes)
    sums = [kl.Variable((values + chain * lanes).load(lanes)) for chain in range(CHAINS)]
    for _ in kl.loop(STEPS):
        for total in sums:
            total.value = kl.fma(factor, factor, total.value)
    for chain, total in enumerate(sums):
        (values + ((1 + kl.task()) * CHAINS + chain) * lanes).store(total.value)


def gflops(operations: int, run: Callable[[], object]) -> float:
    time.sleep(0.3)  # the last library's threads stop spinning
    return operations / min(timeit.repeat(run, number=1, repeat=6)) / 1e9


def main() -> None:
    lanes, tasks = host().target.lanes(flow.float32), flow.get_num_threads()
    values = np.zeros((1 + tasks) * CHAINS * lanes, np.float32)
    launch = multiply_add_chains.launch(Operand(0, flow.float32, values.shape, (1,)), tasks=tasks, lanes=lanes)
    execute = link([launch], 1)
    print(f"threads {tasks}")
    for side in 1024, 2048:
        a, b = flow.randn(2, side, side)
        x, y = a.numpy(), b.numpy()
        entrants = [(2 * STEPS * CHAINS * lanes * tasks, partial(execute, values))]
        entrants += (2 * side**3, partial(flow.matmul, a, b)), (2 * side**3, partial(np.matmul, x, y))
        peak, ours, theirs = np.max([[gflops(*entrant) for entrant in entrants] for _ in range(ROUNDS)], 0)
        print(f"{side}: peak {peak:.0f}, fluvial {ours:.0f} ({ours / peak:.0%} of it), OpenBLAS {theirs:.0f}")


if __name__ == "__main__":
    main()
