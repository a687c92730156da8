#!/usr/bin/env python
"""Check fluvial on a real GPU: the tests, the op table, the demo's GPT, and training speed beside PyTorch.

It needs the extra `cuda`, pytest, pytest-xdist and a CUDA build of PyTorch. It stops after `--minutes`, and counts
what it has not done by then as failed. Each entrant of a benchmark runs in a fresh process. They all warm up at once,
since compiling takes most of the time, and are then timed one by one.
"""

import argparse
import importlib
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import workloads

ROOT = Path(__file__).parents[1]
ENTRANTS = ("torch", "eager"), ("torch", "compiled"), ("fluvial", "eager"), ("fluvial", "static")
TARGETS = {"eager": 0.9, "static": 1.1}
TOLERANCES = {"float32": 5e-3, "bfloat16": 3e-2}  # for the first losses
LEARNED = 2.6  # the demo's validation loss starts above 4


def gpt(flow, size):
    vocabulary, length, heads = size(50304), size(512), size(12)
    model, places = workloads.gpt(flow, vocabulary, 64 * heads, heads, size(12)), flow.arange(length)
    x, y = (workloads.integers(flow, vocabulary, size(8), length, seed=seed) for seed in (0, 1))
    return lambda x: model(x, places)[0].flatten(0, 1), x, y.flatten(), flow.optim.AdamW(model.parameters(), 1e-4)


def resnet50(flow, size):
    model = workloads.resnet(flow, [size(depth) for depth in (3, 4, 6, 3)], True, size(64))
    x, y = workloads.normal(flow, size(64), 3, size(224), size(224)), workloads.integers(flow, 100, size(64))
    return model, x, y, flow.optim.SGD(model.parameters(), 1e-4, momentum=0.9)


def training_step(model, dtype, framework, mode, scale):
    flow = importlib.import_module(framework)
    with flow.device("cuda"):
        forward, x, y, optimizer = globals()[model](flow, lambda size: max(1, round(size * scale)))

    def loss_of(x, y):
        with flow.autocast("cuda", flow.bfloat16, enabled=dtype == "bfloat16"):
            return flow.nn.functional.cross_entropy(forward(x), y)

    if mode != "eager":
        loss_of = flow.compile(loss_of, **({"static": True} if mode == "static" else {}))
    return workloads.training(optimizer, loss_of, [(x, y)])  # it reads each loss, which waits for the GPU


def enter(*job):
    step, times = training_step(*job), []
    print(json.dumps([step() for _ in range(6)][:3]), flush=True)
    input()
    while sum(times) < 1 or len(times) < 5:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(statistics.median(times))


def limited(deadline, *arguments):
    return ["timeout", f"{max(deadline - time.monotonic(), 1):.0f}", sys.executable, *arguments]


def check_tests(deadline):
    workers = str(min(len(os.sched_getaffinity(0)), 12))
    command = limited(
        deadline, "-m", "pytest", "-q", "-n", workers, "--tb=short", "tests/cuda", "-k", "not test_static"
    )
    return not subprocess.run(command, cwd=ROOT, env=os.environ | {"FLUVIAL_ALL_OPS": "1"}).returncode


def check_demo(deadline):
    command = limited(deadline, "-m", "fluvial.cli", "demo", "--device", "cuda", "--steps", "300")
    print(output := subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)
    return any(float(loss) < LEARNED for loss in re.findall(r"validation loss (\d\S+)", output))


def check_speed(deadline, model, dtype, scale):
    jobs = {entrant: json.dumps([model, dtype, *entrant, scale]) for entrant in ENTRANTS}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = {
        who: subprocess.Popen(limited(deadline, __file__, "--child", job), **pipes) for who, job in jobs.items()
    }
    losses = {who: json.loads(child.stdout.readline() or "null") for who, child in children.items()}
    times = {who: float(child.communicate("\n")[0] or "inf") for who, child in children.items()}
    passed, expected = True, losses["torch", "eager"]
    for (framework, mode), seconds in times.items():
        found, line = losses[framework, mode], f"{model:9}{dtype:9}{framework:8}{mode:9}{seconds * 1e3:8.2f} ms"
        agrees = (
            found and expected and all(math.isclose(*pair, rel_tol=TOLERANCES[dtype]) for pair in zip(found, expected))
        )
        if framework == "fluvial":
            rival = (
                times["torch", "eager"] if mode == "eager" else min(times["torch", "eager"], times["torch", "compiled"])
            )
            line += f"  {rival / seconds:.2f}x, for a target of {TARGETS[mode]}x"
            passed = passed and rival / seconds >= TARGETS[mode]
        passed = passed and bool(agrees)
        print(line + ("" if agrees else f"  FAILED: losses {found} for {expected}"), flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=["tests", "demo", "speed"], default=["tests", "demo", "speed"])
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the models' dimensions")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return enter(*json.loads(options.child))

    import fluvial as flow

    if not flow.cuda.is_available():
        return "There is no GPU, or the extra `cuda` is not installed."
    print(flow.cuda.get_device_name(), flush=True)
    deadline, passed = time.monotonic() + 60 * options.minutes, {}
    for name, check in ("tests", check_tests), ("demo", check_demo):
        if name in options.only:
            passed[name] = check(deadline)
    for model in ("gpt", "resnet50") if "speed" in options.only else ():
        for dtype in TOLERANCES:
            passed[f"{model} in {dtype}"] = check_speed(deadline, model, dtype, options.scale)
    print("\n".join(f"{'passed' if verdict else 'FAILED'}: {name}" for name, verdict in passed.items()))
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
