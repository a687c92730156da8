"""How time and memory grow when one size of a training job grows tenfold. Each case runs in a process of its own."""

import argparse
import gc
import multiprocessing
import resource
import time

from steps import MODES, resident_megabytes, training_step

import fluvial as flow
from fluvial import nn
from fluvial.models import GPT, GPTConfig


def language(batch=8, length=128, layers=4):
    model = GPT(GPTConfig(vocab_size=256, context=length, layers=layers, heads=4, width=128))
    return model, lambda tokens: model(tokens)[0].logsumexp(-1).mean(), flow.randint(256, (batch, length))


def recurrence(steps):
    cell = nn.Linear(32, 32)

    def loss_of(state):
        for _ in range(steps):
            state = cell(state).tanh() + state * 0.5
        return state.square().mean()

    return cell, loss_of, flow.randn(16, 32)


def table(tensors, width):
    model = nn.ParameterList(flow.randn(width) for _ in range(tensors))
    return model, lambda x: sum((weight * x).sum() for weight in model), flow.randn(width)


CASES = {
    "batch": lambda times: language(batch=8 * times),
    "sequence length": lambda times: language(length=128 * times),  # attention's work grows a hundredfold
    "layers": lambda times: language(layers=4 * times),
    "graph depth": lambda times: recurrence(300 * times),
    "parameter tensors": lambda times: table(200 * times, 64),
    "parameter elements": lambda times: table(4, 1_000_000 * times),
}


def measure(case, mode, times, collect):
    """The processor time of the first step and of a later one, and the peak memory above that of an idle process."""
    if not collect:
        gc.disable()
    idle = resident_megabytes()
    model, loss_of, batch = CASES[case](times)
    step, seconds = training_step(mode, model, loss_of), []
    for _ in range(6):
        start = time.process_time()
        step(batch)
        seconds.append(time.process_time() - start)
    return seconds[0], min(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3 - idle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"any of {', '.join(CASES)}")
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES)
    parser.add_argument("--no-gc", action="store_true", help="turn off Python's cycle collector")
    options = parser.parse_args()
    print(f"{'':28}{'first step (s)':>28}{'later step (s)':>28}{'peak memory (MB)':>28}")
    with multiprocessing.get_context("spawn").Pool(1, flow.set_num_threads, [1], maxtasksperchild=1) as fresh:

        def best_of_two(*job):  # the first run fills the kernel cache
            return map(min, *(fresh.apply(measure, (*job, not options.no_gc)) for _ in range(2)))

        for case in options.cases:
            for mode in options.modes:
                usual, tenfold = best_of_two(case, mode, 1), best_of_two(case, mode, 10)
                cells = (f"{f'{a:.3g} to {b:.3g}':>21}{b / a:6.1f}x" for a, b in zip(usual, tenfold))
                print(f"{case:19}{mode:9}", *cells, sep="", flush=True)


if __name__ == "__main__":
    main()
