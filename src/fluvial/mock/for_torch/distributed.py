"""PyTorch's ways to shard a model, whose place global tensors take; and its ways to start processes."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import fluvial as flow
from fluvial import cuda
from fluvial.mock.registry import REDIRECTS, add, answer, refuse


@dataclass(frozen=True)
class Placement:
    """These only describe, so libraries may make them. What would act on them refuses."""


@dataclass(frozen=True)
class Replicate(Placement):
    pass


@dataclass(frozen=True)
class Shard(Placement):
    dim: int


@dataclass(frozen=True)
class Partial(Placement):
    reduce_op: str = "sum"


for _module in "torch.distributed.tensor", "torch.distributed.tensor.placement_types":
    add(_module, Partial, Placement, Replicate, Shard)
_SHARDING = {
    "": "DeviceMesh init_device_mesh",
    ".device_mesh": "DeviceMesh init_device_mesh",
    ".tensor": "DTensor distribute_module distribute_tensor",
    ".tensor._utils": "compute_local_shape_and_global_offset",
    ".tensor.placement_types": "_StridedShard",
    ".fsdp": "CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecisionPolicy fully_shard",
    ".fsdp.fully_sharded_data_parallel": "FullyShardedDataParallel",
    "._composable.fsdp": "fully_shard",
    "._functional_collectives": "all_to_all_single_autograd wait_tensor",
}
for _module, _names in _SHARDING.items():
    refuse(f"torch.distributed{_module}", "use its global tensors, and `fluvial.parallel.enable_zero`.", _names)
refuse("torch.distributed.algorithms.join", "give every rank as many batches.", "Join Joinable")
answer("torch.distributed", is_mpi_available=True, is_gloo_available=True)
add("torch.distributed", is_nccl_available=cuda.is_available)
add("torch.distributed", is_torchelastic_launched=lambda: flow.env.get_world_size() > 1)
REDIRECTS["torch.distributed.run"] = "fluvial.distributed.launch"


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Run `fn(number, *args)` in so many processes. They are no ranks of a job: only the launcher makes those."""
    if not join:
        raise NotImplementedError("spawn: join=False is not supported. Start `multiprocessing.Process`es yourself.")
    context: Any = multiprocessing.get_context(start_method)
    processes = [context.Process(target=fn, args=(number, *args), daemon=daemon) for number in range(nprocs)]
    running = {}
    try:
        for process in processes:
            process.start()
            running[process.sentinel] = process
        while running:
            (ended := running.pop(multiprocessing.connection.wait(running)[0])).join()
            if ended.exitcode:
                raise RuntimeError(f"spawn: process {processes.index(ended)} ended with status {ended.exitcode}.")
    finally:
        for process in running.values():
            process.terminate()
            process.join()


add("torch.multiprocessing", spawn)
answer("torch.multiprocessing", set_sharing_strategy=None)  # it only chooses how workers hand over their memory
