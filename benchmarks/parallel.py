"""One GPT's training step on two ranks of one thread each, beside PyTorch's DDP and DTensor over gloo.

    python benchmarks/parallel.py [--rounds 3] [entrant ...]

Every entrant starts from the same weights and takes the same batches, and must give the losses of the first.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import fluvial as flow
from fluvial.models import GPT, GPTConfig, ParallelPlan

CONFIG = GPTConfig(vocab_size=8192, context=128, layers=4, heads=8, width=256, dropout=0)
RANKS, BATCH, WARM_UP, STEPS = 2, 8, 3, 8
# Each with the rival that it is measured against.
ENTRANTS = {
    "torch ddp": None,
    "fluvial ddp eager": "torch ddp",
    "fluvial data eager": "torch ddp",
    "fluvial data graph": "torch ddp",
    "fluvial zero graph": "torch ddp",
    "fluvial pipeline graph": "torch ddp",
    "torch dtensor": None,
    "fluvial tensor eager": "torch dtensor",
    "fluvial tensor graph": "torch dtensor",
}


def initial_model():
    flow.manual_seed(0)
    return GPT(CONFIG)


def own_rows(rank, *arrays):
    return [np.array_split(array, RANKS)[rank] for array in arrays]


def eager_step(loss_of, optimizer, context=contextlib.nullcontext):
    def step(*batch):
        optimizer.zero_grad()
        with context():
            loss = loss_of(*batch)
            loss.backward()
        optimizer.step()
        return loss

    return step


class Step(flow.nn.Graph):
    def __init__(self, model, optimizer):
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, *batch):
        loss = self.model.loss(*batch)
        loss.backward()
        return loss


def fluvial_step(rank, kind, mode):
    """Returns a function from a batch to this rank's view of the loss."""
    model = initial_model().parallelize(ParallelPlan({"ddp": "none", "zero": "data"}.get(kind, kind)))
    optimizer = flow.optim.AdamW(model.parameters())
    if kind == "ddp":
        replicated, cross_entropy = flow.nn.parallel.DistributedDataParallel(model), flow.nn.functional.cross_entropy
        step = eager_step(lambda x, y: cross_entropy(replicated(x)[0].flatten(0, 1), y.flatten()), optimizer)
        return lambda *batch: step(*map(flow.tensor, own_rows(rank, *batch))).item()
    step = eager_step(model.loss, optimizer) if mode == "eager" else Step(model, optimizer)
    if kind == "zero":
        step.config.enable_zero(stage=2)
    if kind == "pipeline":
        step.config.set_gradient_accumulation_steps(4)
    return lambda *batch: step(*map(flow.tensor, batch)).mean().item()


def torch_step(rank, kind):
    import torch
    from torch.distributed.tensor import Replicate, Shard, parallel
    from torch_gpt import TorchGPT

    torch.distributed.init_process_group("gloo", f"file://{os.environ['STORE']}", rank=rank, world_size=RANKS)
    model = TorchGPT(CONFIG, {name: torch.tensor(x.numpy()) for name, x in initial_model().state_dict().items()})

    def loss_of(tokens, targets):
        return torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())

    if kind == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        step = eager_step(loss_of, torch.optim.AdamW(model.parameters()))
        return lambda *batch: step(*map(torch.tensor, own_rows(rank, *batch))).item()
    styles = {
        "token_embedding": parallel.RowwiseParallel(input_layouts=Replicate()),
        "blocks.*.attention.qkv": parallel.ColwiseParallel(),
        "blocks.*.attention.out": parallel.RowwiseParallel(),
        "blocks.*.mlp.up": parallel.ColwiseParallel(),
        "blocks.*.mlp.down": parallel.RowwiseParallel(),
        "head": parallel.ColwiseParallel(output_layouts=Shard(-1), use_local_output=False),
    }
    parallel.parallelize_module(model, torch.distributed.init_device_mesh("cpu", (RANKS,)), styles)
    model.head.weight = model.token_embedding.weight
    step = eager_step(loss_of, torch.optim.AdamW(model.parameters()), parallel.loss_parallel)
    return lambda *batch: step(*map(torch.tensor, batch)).item()


def run_rank(entrant, folder):
    library, *variant = entrant.split()
    rank = int(os.environ["RANK"])
    step = (torch_step if library == "torch" else fluvial_step)(rank, *variant)
    times, losses = [], []
    for seed in range(WARM_UP + STEPS):
        tokens = np.random.default_rng(seed).integers(64, size=(BATCH, CONFIG.context + 1)) * 128
        start = time.perf_counter()
        losses.append(step(tokens[:, :-1], tokens[:, 1:]))
        times.append(time.perf_counter() - start)
    with open(f"{folder}/{rank}.json", "w") as report:
        json.dump({"step": statistics.median(times[WARM_UP:]), "losses": losses}, report)


def measure(entrant):
    """The slower rank's median step, and the mean of the ranks' losses."""
    with tempfile.TemporaryDirectory() as folder:
        program = [__file__, "--rank-of", entrant, "--folder", folder]
        settings = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "STORE": f"{folder}/store"}
        if entrant.startswith("torch"):
            ranks = [
                subprocess.Popen([sys.executable, *program], env=settings | {"RANK": str(n)}) for n in range(RANKS)
            ]
        else:
            launcher = [sys.executable, "-m", "fluvial.distributed.launch", "--nproc_per_node", str(RANKS)]
            ranks = [subprocess.Popen([*launcher, *program], env=settings)]
        if any(process.wait() for process in ranks):
            sys.exit(f"{entrant} failed")
        reports = [json.loads(open(f"{folder}/{rank}.json").read()) for rank in range(RANKS)]  # noqa: SIM115
    return max(report["step"] for report in reports), np.mean([report["losses"] for report in reports], 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entrants", nargs="*", default=list(ENTRANTS), help=f"out of {list(ENTRANTS)}")
    parser.add_argument("--rounds", type=int, default=3, help="the entrants take turns, and the best round counts")
    parser.add_argument("--rank-of", help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank_of:
        return run_rank(options.rank_of, options.folder)
    best, expected = {}, None
    for entrant in options.entrants * options.rounds:
        seconds, losses = measure(entrant)
        expected = losses if expected is None else expected
        np.testing.assert_allclose(losses, expected, atol=2e-3, err_msg=entrant)
        best[entrant] = min(seconds, best.get(entrant, seconds))
    for entrant, seconds in best.items():
        rival = best.get(ENTRANTS[entrant])
        print(f"{entrant:24} {seconds * 1e3:7.1f} ms a step" + (f"  {rival / seconds:.2f}x" if rival else ""))


if __name__ == "__main__":
    main()
