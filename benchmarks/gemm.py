"""Large float32 products in GFLOP/s, beside NumPy's OpenBLAS and the processor's own limit.

Set OMP_NUM_THREADS=1 for one thread. Each figure is the best of several runs.
"""

import time
import timeit
from collections.abc import Callable

import numpy as np

import fluvial as flow
from fluvial.backends.executable import link
from fluvial.backends.llvm.processor import host
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand

STEPS, CHAINS = 1 << 22, 12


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
    return operations / min(timeit.repeat(run, number=1, repeat=12)) / 1e9


def main() -> None:
    lanes, tasks = host().target.lanes(flow.float32), flow.get_num_threads()
    values = np.zeros((1 + tasks) * CHAINS * lanes, np.float32)
    launch = multiply_add_chains.launch(Operand(0, flow.float32, values.shape, (1,)), tasks=tasks, lanes=lanes)
    execute = link([launch], 1)
    peak = gflops(2 * STEPS * CHAINS * lanes * tasks, lambda: execute(values))
    print(f"threads {tasks}, peak {peak:.0f}")
    for side in 1024, 2048:
        a, b = flow.randn(2, side, side)
        x, y = a.numpy(), b.numpy()
        ours, theirs = gflops(2 * side**3, lambda a=a, b=b: a @ b), gflops(2 * side**3, lambda x=x, y=y: x @ y)
        print(f"{side}: fluvial {ours:.0f} ({ours / peak:.0%} of the peak), OpenBLAS {theirs:.0f}")


if __name__ == "__main__":
    main()
