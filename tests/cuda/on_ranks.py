"""Global tensors and collectives on GPUs, against the CPU. Each rank runs this, on the emulator if GPUs are lacking."""

import contextlib
import itertools
import warnings

import fluvial as flow
import fluvial.distributed as dist
from fluvial import nn
from fluvial.distributed.sbp import broadcast, partial_sum, split
from fluvial.models.gpt import GPT, GPTConfig
from tests.cuda.checks import same_on_both
from tests.cuda.emulator import emulated_gpu

RANK, RANKS = flow.env.get_rank(), flow.env.get_world_size()


@same_on_both
def conversions(device):
    found, everywhere = [], flow.placement.all(device)
    for shape, (old, new) in itertools.product(
        [(6, 6), (5, 1)], itertools.permutations([broadcast, partial_sum, split(0), split(1)], 2)
    ):
        x = flow.randn(shape, placement=everywhere, sbp=old, requires_grad=True)
        (y := x.to_global(sbp=new)).square().sum().backward()
        assert y.placement.type == device and y.cpu().placement == flow.placement.all("cpu")
        found += y.to_local(), x.grad.to_global(sbp=broadcast).to_local(), y.cpu().to(device).to_local()
    return found


@same_on_both
def collectives(device):
    def own(*shape, dtype=flow.float32):
        return (flow.rand(shape, device=device) * 9 + RANK).to(dtype)

    found = [own(3, 2).T, own(2, dtype=flow.bfloat16), own(2, dtype=flow.int64), own(3), own(2 * RANKS)]
    dist.all_reduce(found[0])
    dist.all_reduce(found[1], dist.ReduceOp.AVG)
    dist.reduce(found[2], 1, dist.ReduceOp.MAX)
    dist.broadcast(found[3], 1)
    dist.all_to_all_single(found[4], own(2 * RANKS))
    dist.all_gather(gathered := [own(2) for _ in range(RANKS)], own(2))
    dist.reduce_scatter_tensor(part := own(2), own(2 * RANKS))
    rows = [own(2) for _ in range(RANKS)]
    dist.gather(own(2), rows if RANK == 1 else None, 1)
    dist.scatter(row := own(2), rows if RANK == 1 else None, 1)
    return found, gathered, part, row


@same_on_both
def replicas(device):
    model = nn.Sequential(nn.Linear(3, 4), nn.SyncBatchNorm(4), nn.Tanh(), nn.Linear(4, 1)).to(device)
    nn.parallel.DistributedDataParallel(model)(flow.randn(5, 3, device=device) + RANK).square().sum().backward()
    return [parameter.grad for parameter in model.parameters()]


@same_on_both
def training(device, kind, zero=0):
    plan = flow.parallel.ParallelPlan(kind, device=device)
    model = GPT(GPTConfig(vocab_size=12, context=4, width=6 * RANKS, heads=RANKS, layers=RANKS)).parallelize(plan)
    optimizer, tokens, found = flow.optim.SGD(model.parameters(), 0.1, 0.9), flow.randint(12, (RANKS, 4)), []
    if zero:
        flow.parallel.enable_zero(optimizer, zero, shard_min_size=1)
    for _ in range(2):
        optimizer.zero_grad()
        (loss := model(tokens)[0].square().mean()).backward()
        optimizer.step()
        found.append(loss.item())
    return flow.tensor(found, device=device)


if __name__ == "__main__":
    with contextlib.nullcontext() if flow.cuda.is_available() else emulated_gpu():
        warnings.simplefilter("error" if flow.cuda.device_count() >= 2 else "ignore", flow.cuda.HostFallbackWarning)
        warnings.filterwarnings("ignore", "(Send|Receive) ")
        conversions()
        collectives()
        replicas()
        training(kind="tensor")
        training(kind="data", zero=2)
        training(kind="pipeline")
    print(f"rank {RANK} is done")
