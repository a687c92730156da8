"""Estimates what each rank sends in a training step of GPT-2, on more ranks than there are.

The model's own step is traced on imagined placements, and the cost model of automatic layouts prices its conversions.
"""

import fluvial as flow
from fluvial.distributed.placements import imagining
from fluvial.models import GPT, GPTConfig, ParallelPlan
from fluvial.parallel.automatic.survey import Survey

CONFIG = GPTConfig()
BATCH, MOST_AT_ONCE = 512, 8  # sequences in a step, and in a rank's share of one micro-batch
WORLDS = 8, 64, 512
# The tensor and pipeline sizes, and ZeRO's stage. The other ranks share the batch.
PLANS = {
    "data": (1, 1, None),
    "data, ZeRO 1": (1, 1, 1),
    "data, ZeRO 2": (1, 1, 2),
    "data, ZeRO 3": (1, 1, 3),
    "data × 4 tensor": (4, 1, None),
    "data × 4 pipeline": (1, 4, None),
    "data × 2 tensor × 2 pipeline": (2, 2, None),
}


def sent_by_each_rank(world, tensor, pipeline, stage):
    data = world // (tensor * pipeline)
    steps = max(BATCH // (data * MOST_AT_ONCE), 1)
    with imagining(world):
        plan = ParallelPlan(ranks=range(world), data=data, tensor=tensor, pipeline=pipeline)
    with flow.device("meta"):
        model = GPT(CONFIG)
    model.to_empty(device="cpu").parallelize(plan)
    if stage:
        flow.parallel.enable_zero(flow.optim.AdamW(model.parameters()), stage)
    tokens = flow.zeros(BATCH // steps, CONFIG.context, dtype=flow.int64)
    survey = Survey(micro_batches=steps)
    survey.run(lambda: model.loss(tokens, tokens).backward())
    return survey.problem.communication() * steps / world


def main():
    print(f"| Plan | {' | '.join(f'{world} ranks' for world in WORLDS)} |\n|---|{'---|' * len(WORLDS)}")
    for name, plan in PLANS.items():
        print(f"| {name} | {' | '.join(f'{sent_by_each_rank(world, *plan) / 1e9:.2f}' for world in WORLDS)} |")


if __name__ == "__main__":
    main()
