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
COMPILERS = {"eager": lambda f: f, "compiled": flow.compile, "static": lambda f: flow.compile(f, static=True)}


def sample(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def spread(whole, sbp, placement=ALL):
    """A global leaf. A partial sum of finite floats has a share on each of two ranks."""
    whole = flow.tensor(whole)
    if sbp == P and len(placement.ranks) > 1 and whole.is_floating_point() and whole.isfinite().all():
        share = whole / 2 if RANK in placement.ranks[-2:] else flow.zeros_like(whole)
        return share.to_global(placement, P)
    return flow.tensor(whole, placement=placement, sbp=sbp)


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(force=True), expected, rtol=1e-8, atol=1e-9)


@contextlib.contextmanager
def counting():
    """Gives a Counter, which on exit holds the communication of this rank within the block."""
    before, made = transport.traffic.copy(), Counter()
    yield made
    made.update(transport.traffic - before)
