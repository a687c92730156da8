import contextlib
from collections import Counter

import numpy as np

import fluvial as flow
from fluvial.distributed import transport

RANK, WORLD = flow.env.get_rank(), flow.env.get_world_size()
S, B, P = flow.sbp.split, flow.sbp.broadcast, flow.sbp.partial_sum
ALL = flow.placement.all("cpu")
FIRST, LAST = flow.placement("cpu", [0]), flow.placement("cpu", [WORLD - 1])
REVERSED = flow.placement("cpu", range(WORLD)[::-1])
ALL_BUT_FIRST = flow.placement("cpu", range(1, WORLD) or [0])
GRID = flow.placement("cpu", np.reshape(range(WORLD), (-1, 2 if WORLD % 2 == 0 else WORLD)))
COMPILERS = {"eager": lambda f: f, "compiled": flow.compile, "static": lambda f: flow.compile(f, static=True)}


def sample(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def spread(whole, sbp, placement=ALL):
    """A global leaf. A partial sum of finite floats has a share on each of two ranks along its axis."""
    whole, sbp = flow.tensor(whole), list(sbp) if isinstance(sbp, list | tuple) else [sbp]
    if P not in sbp or not whole.is_floating_point() or not whole.isfinite().all():
        return flow.tensor(whole, placement=placement, sbp=sbp)
    for place in np.argwhere(placement.ranks == RANK):
        for one, count, at in zip(sbp, placement.ranks.shape, place):
            whole = whole if one != P or count == 1 else whole / 2 if at >= count - 2 else flow.zeros_like(whole)
    return whole.to_global(placement, [one if one == P else B for one in sbp]).to_global(sbp=sbp)


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(force=True), expected, rtol=1e-8, atol=1e-9)


@contextlib.contextmanager
def counting(totals=transport.traffic):
    """Gives a Counter, which on exit holds the communication of this rank within the block."""
    before, made = totals.copy(), Counter()
    yield made
    made.update(totals - before)


def bytes_sent():
    return counting(transport.bytes_sent)


def held_bytes(tensors):
    """The memory behind this rank's pieces, which for a view is more than they show."""
    return sum((x.detach().to_local() if x.is_global else x).untyped_storage().nbytes() for x in tensors)
