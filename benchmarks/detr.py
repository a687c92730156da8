"""Time DETR's inference and its training step beside `transformers` on PyTorch, on batches that change size.

Each entrant runs in a process of its own. Its first round of batches warms it up, and the timed round has other sizes.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

ENTRANTS = "torch", "eager", "compiled"
# For each job, the photos in a batch and the range of their sides.
JOBS = {"inference": (1, 640, 1000), "training": (2, 288, 480)}
BATCHES = 4  # in a round


def batches(library, job, seed):
    count, low, high = JOBS[job]
    rng = np.random.default_rng(seed)
    for _ in range(BATCHES):
        sizes = rng.integers(low, high, (count, 2))
        images, padding = np.zeros((count, 3, *sizes.max(0)), np.float32), np.ones((count, *sizes.max(0)), bool)
        targets = []
        for image, mask, (height, width) in zip(images, padding, sizes):
            blotches = rng.normal(size=(3, height // 32 + 1, width // 32 + 1)).repeat(32, 1).repeat(32, 2)
            image[:, :height, :width], mask[:height, :width] = blotches[:, :height, :width], False
            objects = rng.integers(1, 9)
            labels, boxes = rng.integers(91, size=objects), rng.uniform(0.3, 0.6, (objects, 4)).astype(np.float32)
            targets.append({"labels": library.tensor(labels), "boxes": library.tensor(boxes)})
        yield library.tensor(images), library.tensor(padding), targets


def torch_entrant():
    import torch

    from tests.detr_reference import load_reference, losses_by_layer, outputs_by_layer

    model = load_reference()
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("embedder" not in name and "stages.0" not in name)

    def logits(images, padding):
        return model(images, (~padding).long()).logits

    def loss(images, padding, targets):
        return sum(total for total, _ in losses_by_layer(model, *outputs_by_layer(model, images, padding), targets))

    return torch, model, logits, loss


def fluvial_entrant(is_compiled):
    import fluvial as flow

    model, criterion = flow.models.load_detr("facebook/detr-resnet-50", dropout=0), flow.models.DETRLoss()

    def logits(images, padding):
        return model(images, padding).logits[-1]

    def loss(images, padding, targets):
        return sum(criterion(model(images, padding), targets).values()).sum()

    return flow, model, *(flow.compile(function, disable=not is_compiled) for function in (logits, loss))


def measure(job, entrant):
    library, model, logits, loss = torch_entrant() if entrant == "torch" else fluvial_entrant(entrant == "compiled")
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = library.optim.AdamW(parameters, lr=1e-6)
    model.train(job == "training")

    def step(images, padding, targets):
        if job == "inference":
            with library.no_grad():
                return logits(images, padding).abs().mean().item()
        optimizer.zero_grad()
        (total := loss(images, padding, targets)).backward()
        library.nn.utils.clip_grad_norm_(parameters, 0.1)
        optimizer.step()
        return total.item()

    kernel_count = (lambda: 0) if entrant == "torch" else library.compiler.kernel_count
    values = [step(*batch) for batch in batches(library, job, seed=0)]
    timed, kernels = list(batches(library, job, seed=1)), kernel_count()
    start = time.perf_counter()
    for batch in timed:
        step(*batch)
    return {"step": (time.perf_counter() - start) / BATCHES, "value": values[0], "kernels": kernel_count() - kernels}


def measure_apart(job, entrant):
    done = subprocess.run([sys.executable, __file__, job, "--child", entrant], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=2, help="the best of so many processes counts")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(json.dumps(measure(options.jobs[0], options.child)))
    for job in options.jobs:
        rounds = [[measure_apart(job, entrant) for entrant in ENTRANTS] for _ in range(options.rounds)]
        best = [min(runs, key=lambda run: run["step"]) for runs in zip(*rounds)]
        for entrant, run in zip(ENTRANTS, best):
            line = f"{job:10}{entrant:9}{run['step'] * 1e3:7.0f} ms a step"
            if entrant != "torch":
                line += f", {best[0]['step'] / run['step']:.2f}x, {run['kernels']} new kernels"
            print(line, "" if math.isclose(run["value"], best[0]["value"], rel_tol=1e-3) else "WRONG", flush=True)


if __name__ == "__main__":
    main()
