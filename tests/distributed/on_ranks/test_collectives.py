"""Collectives on local tensors. Each rank can work out what the others hold, so PyTorch's ops give the answers."""

import copy
import functools
import inspect
import pickle
import time
from datetime import timedelta

import numpy as np
import pytest
import torch

import fluvial as flow
import fluvial.distributed as dist
from tests.distributed.on_ranks.layouts import ALL, COMPILERS, RANK, WORLD, B, S, counting, spread

RANKS, END = range(WORLD), WORLD - 1
NEXT, PREVIOUS = (RANK + 1) % WORLD, (RANK - 1) % WORLD
Op = dist.ReduceOp
ORACLES = {
    Op.SUM: torch.add, Op.PRODUCT: torch.mul, Op.MIN: torch.minimum, Op.MAX: torch.maximum,
    Op.BAND: torch.bitwise_and, Op.BOR: torch.bitwise_or, Op.BXOR: torch.bitwise_xor,
}  # fmt: skip
several_ranks = pytest.mark.skipif(WORLD == 1, reason="needs ranks that can disagree")


def held(rank, shape=(2, 3), dtype="float32", library=flow):
    values = np.random.default_rng(rank).integers(0, 4, shape) - (dtype not in ("bool", "uint8"))
    return library.tensor(np.asarray(values)).to(getattr(library, dtype))


def gapped(x):
    """The same values, with gaps in memory."""
    return flow.stack([x, x], -1)[..., 0]


def same(got, expected):
    assert [x.tolist() for x in got] == [x.tolist() for x in expected]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int8", "uint8", "int64", "bool", "complex128"])
def test_reductions_follow_pytorchs_ops(dtype):
    for op, oracle in ORACLES.items():
        x, every = gapped(held(RANK, (WORLD, 3), dtype)), [held(rank, (WORLD, 3), dtype, torch) for rank in RANKS]
        try:
            oracle(every[0], every[0])
        except (RuntimeError, NotImplementedError):
            with pytest.raises((RuntimeError, ValueError), match=f"all_reduce: ReduceOp.{op.name}"):
                dist.all_reduce(x, op)
            continue
        expected, rooted, row, item = functools.reduce(oracle, every), x.clone(), x[0].clone(), x[0].clone()
        dist.reduce(rooted, END, op)
        dist.reduce_scatter_tensor(row, x, op)
        dist.reduce_scatter(item, list(x), op)
        dist.all_reduce(x, op)
        same([x, rooted, row, item], [expected, expected if RANK == END else every[RANK], *[expected[RANK]] * 2])


@pytest.mark.parametrize("dtype", [flow.float64, flow.bfloat16])
def test_averages_and_nans(dtype):
    for op, value in (Op.MIN, 0), (Op.MAX, END), (Op.AVG, END / 2):
        x = flow.full((WORLD + 1,), RANK, dtype=dtype)
        x[RANK] = flow.nan
        dist.all_reduce(x, op)
        np.testing.assert_equal(x.tolist(), [np.nan] * WORLD + [value])
    with pytest.raises(RuntimeError, match="AVG"):
        dist.all_reduce(flow.arange(2), Op.AVG)


@pytest.mark.parametrize("library", [dist, flow.comm])
@pytest.mark.parametrize("dtype,shape", [("bfloat16", (2, 3)), ("bool", (5,)), ("int64", ()), ("float32", (2, 0))])
def test_tensors_move_as_they_are(library, dtype, shape):
    def of(rank):
        return gapped(held(rank, shape, dtype))

    def blanks():
        return [gapped(flow.zeros_like(of(0))) for _ in RANKS]

    every = [of(rank) for rank in RANKS]
    library.broadcast(x := of(RANK), END)
    library.all_gather(listed := blanks(), of(RANK))
    library.all_gather_into_tensor(stacked := flow.stack(blanks()), of(RANK))
    library.gather(of(RANK), gathered := blanks() if RANK == END else None, END)
    library.scatter(own := blanks()[0], every if RANK == END else None, END)
    library.all_to_all(swapped := blanks(), [of(RANK * WORLD + to) for to in RANKS])
    library.all_reduce(total := of(RANK))
    library.barrier()
    same([x, own, total, *listed, *stacked], [of(END), of(RANK), functools.reduce(flow.add, every), *every, *every])
    same(gathered or every, every)
    same(swapped, [of(sender * WORLD + RANK) for sender in RANKS])


def test_sizes_may_differ_between_ranks():
    dist.all_gather(listed := [flow.zeros(rank) for rank in RANKS], held(RANK, (RANK,)))
    same(listed, [held(rank, (rank,)) for rank in RANKS])
    dist.reduce_scatter(own := flow.zeros(RANK), listed)
    same([own], [listed[RANK] * WORLD])
    rows = flow.zeros(RANK * WORLD, 2)
    dist.all_to_all_single(rows, flow.full((sum(RANKS), 2), 1.0 * RANK), [RANK] * WORLD, list(RANKS))
    assert rows[:, 0].tolist() == [rank for rank in RANKS for _ in range(RANK)]
    dist.all_to_all_single(x := flow.arange(WORLD) + 10 * RANK, x)
    assert x.tolist() == [RANK + 10 * rank for rank in RANKS]


def test_the_tape_does_not_follow_and_a_handle_gives_the_result():
    weight = flow.ones(2, requires_grad=True)
    work = dist.all_reduce(weight, async_op=True)
    assert work.wait() and work.is_completed() and work.result()[0] is weight
    assert weight.is_leaf and weight.tolist() == [WORLD] * 2


@pytest.mark.parametrize("mode", COMPILERS)
def test_compiled_functions_communicate_on_every_call(mode):
    runs = []

    @COMPILERS[mode]
    def step(x):
        runs.append(x.shape)
        total, passed, gathered = x * 2, flow.empty_like(x), x.new_empty(WORLD, 2)
        receiving = dist.irecv(passed, PREVIOUS)
        dist.all_reduce(total)
        dist.all_gather_into_tensor(gathered, x)
        flow.comm.send(x + 1, NEXT)
        dist.broadcast(x, END)
        dist.barrier()
        receiving.wait()
        return total + 1, passed, gathered

    for call in range(4):
        every, x = [held(10 * call + rank, (2,)) for rank in RANKS], held(10 * call + RANK, (2,))
        same([*step(x), x], [2 * sum(every) + 1, every[PREVIOUS] + 1, flow.stack(every), every[END]])
    assert len(runs) == (1 if mode == "static" else 4)


@pytest.mark.parametrize("mode", COMPILERS)
def test_what_python_receives_is_never_stale(mode):
    @COMPILERS[mode]
    def step(x):
        dist.send(x + 1, NEXT)
        dist.all_gather_object(seen := [None] * WORLD, call)
        dist.send(x + 2, NEXT)
        return flow.comm.recv(PREVIOUS), dist.recv(x), seen

    for call in range(5):
        passed, source, seen = step(x := flow.tensor(call))
        assert (passed.item(), x.item(), source, seen) == (call + 1, call + 2, PREVIOUS, [call] * WORLD)


def test_messages_match_by_tag_group_and_order_of_posting():
    twin, first, second, tagged, grouped = dist.new_group(), *flow.zeros(4, 100_000)
    posted = [dist.irecv(first, PREVIOUS), dist.irecv(second)]
    assert not posted[0].is_completed()
    dist.barrier()
    for value, options in enumerate([{"group": twin}, {"tag": 2**40}, {}, {}]):
        dist.send(flow.full((100_000,), 1.0 * value), NEXT, **options)
    moved = spread(np.arange(3.0), B, flow.placement("cpu", [0])).to_global(flow.placement("cpu", [END]))
    assert posted[1].wait() and posted[1].source_rank() == PREVIOUS
    while not posted[0].is_completed():
        time.sleep(0.001)
    assert dist.recv(tagged, tag=2**40) == dist.recv(grouped, group=twin) == PREVIOUS
    assert [x.unique().item() for x in (grouped, tagged, first, second)] == [0, 1, 2, 3]
    assert moved.tolist() == [0, 1, 2]


def test_a_batch_and_oneflows_receives():
    x, out = flow.zeros(2, 3), flow.zeros(2, 3)
    for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, x, PREVIOUS), dist.P2POp(dist.isend, held(RANK), NEXT)]):
        work.wait()
    for _ in range(4):
        flow.comm.send(held(RANK), NEXT)
    assert flow.comm.recv(PREVIOUS, out=out) is out
    same([x, out, flow.comm.recv(PREVIOUS), flow.comm.recv(PREVIOUS, (2, 3), flow.float32)], [held(PREVIOUS)] * 4)
    with pytest.raises(RuntimeError, match=r"sent float32\[2, 3\]"):
        dist.recv(flow.zeros(6, dtype=flow.int32), PREVIOUS)
    with pytest.raises(RuntimeError, match="left to send"):
        dist.recv(x, RANK)


def test_objects():
    dist.all_gather_object(every := [None] * WORLD, {"rank": "x" * RANK, "x": held(RANK)})
    assert [len(one["rank"]) for one in every] == list(RANKS)
    same([one["x"] for one in every], map(held, RANKS))
    dist.gather_object(RANK, gathered := [None] * WORLD if RANK == END else None, END)
    dist.broadcast_object_list(shared := [RANK, None], END)
    dist.scatter_object_list(own := [None], [(RANK, rank) for rank in RANKS], END)
    dist.send_object_list([RANK], NEXT)
    assert dist.recv_object_list(passed := [None]) == PREVIOUS
    assert (gathered or list(RANKS), shared, own, passed) == (list(RANKS), [END, None], [(END, RANK)], [PREVIOUS])


def test_a_group_leaves_the_other_ranks_alone():
    members = list(RANKS)[:0:-1] or [0]
    group, x = dist.new_group(members, sort_ranks=False), flow.tensor(RANK)
    if RANK not in members:
        assert group == dist.GroupMember.NON_GROUP_MEMBER
        assert dist.get_rank(group) == dist.get_world_size(group) == -1
        with pytest.warns(UserWarning, match="does not belong"):
            assert dist.all_reduce(x, group=group, async_op=True) is None
        with pytest.raises(ValueError, match="not in the group"):
            flow.nn.parallel.DistributedDataParallel(flow.nn.Linear(1, 1), process_group=group)
        return
    assert dist.get_process_group_ranks(group) == members
    assert dist.get_rank(group) == dist.get_group_rank(group, RANK) == members.index(RANK)
    assert dist.get_global_rank(group, 0) == END
    dist.all_gather_into_tensor(gathered := x.new_zeros(len(members)), x, group)
    dist.broadcast(x, group=group, group_src=0)
    assert (gathered.tolist(), x.item()) == (members, END)

    model = flow.nn.parallel.DistributedDataParallel(flow.nn.Linear(1, 1), process_group=group)
    for replica in model, copy.deepcopy(model):
        replica(flow.full((1,), 1.0 * RANK)).backward()
        assert replica.module.weight.grad.item() == np.mean(members)
    dist.destroy_process_group(group)
    with pytest.raises(ValueError, match="destroyed"):
        dist.barrier(group)


@several_ranks
@pytest.mark.parametrize(
    "call",
    [
        lambda odd: dist.all_reduce(flow.ones(2 + odd)),
        lambda odd: dist.all_reduce(flow.ones(2, dtype=flow.int32 if odd else flow.float32)),
        lambda odd: dist.all_reduce(flow.ones(2), Op.MAX if odd else Op.SUM),
        lambda odd: dist.broadcast(flow.ones(2), int(odd)),
        lambda odd: dist.barrier() if odd else spread(np.ones(6), S(0)).tolist(),
        lambda odd: dist.gather(flow.ones(2), None, END),
        lambda odd: dist.all_to_all([flow.ones(1 + (odd and not to)) for to in RANKS], list(flow.ones(WORLD, 1))),
        lambda odd: dist.all_gather_object([None] * WORLD, (lambda: 0) if odd else 0),
        lambda odd: dist.broadcast_object_list([None] * (1 + odd)),
        flow.compile(lambda odd: dist.all_reduce(None if odd else flow.ones(2))),
    ],
)
def test_a_mistake_on_one_rank_raises_on_all(call):
    with pytest.raises((RuntimeError, ValueError, TypeError, AttributeError, pickle.PicklingError)):
        call(RANK == END)
    dist.all_reduce(x := flow.ones(1))
    assert x.item() == WORLD


def test_bad_arguments_name_the_function():
    for kind, text, call in [
        (RuntimeError, "all_reduce: .* global", lambda: dist.all_reduce(flow.ones(2, placement=ALL, sbp=B))),
        (RuntimeError, "all_reduce: .* share", lambda: dist.all_reduce(flow.ones(1).expand(2))),
        (RuntimeError, "all_reduce: .* meta", lambda: dist.all_reduce(flow.ones(1, device="meta"))),
        (NotImplementedError, "transform", lambda: flow.vmap(dist.all_reduce)(flow.ones(2))),
        (ValueError, "broadcast: `src` is", lambda: dist.broadcast(flow.ones(1), WORLD)),
        (ValueError, "send: expected `dst`", lambda: dist.send(flow.ones(1))),
        (ValueError, "all_gather: .* dtype", lambda: dist.all_gather([flow.ones(1)] * WORLD, flow.arange(1))),
        (RuntimeError, "one for each", lambda: dist.all_gather_into_tensor(flow.ones(WORLD + 1), flow.ones(1))),
        (RuntimeError, "input_split_sizes", lambda: dist.all_to_all_single(flow.ones(6), flow.ones(6), None, [7])),
        (ValueError, "new_group: expected distinct", lambda: dist.new_group([0, 0])),
        (ValueError, "this process is rank", lambda: dist.init_process_group(world_size=WORLD + 1)),
        (RuntimeError, "nccl", lambda: dist.init_process_group("nccl")),
        (TypeError, "timedelta", lambda: dist.init_process_group(timeout=3)),
    ]:
        with pytest.raises(kind, match=text), counting() as made:
            call()
        assert not made


def test_initialization_and_its_timeout():
    dist.barrier()
    x, brief = flow.zeros(1), timedelta(seconds=0.05)
    dist.init_process_group("gloo", "env://", brief, WORLD, RANK)
    try:
        assert dist.is_initialized() and dist.get_backend() == "gloo"
        with pytest.raises(ValueError, match="twice"):
            dist.init_process_group()
        with pytest.raises(RuntimeError, match="waited 0.05 s|left to send"):
            dist.recv(flow.zeros(1), PREVIOUS)
        receiving = dist.irecv(x, PREVIOUS)
        if WORLD > 1:
            with pytest.raises(RuntimeError, match="waited 0.05 s"):
                receiving.wait()
    finally:
        dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.barrier()
    dist.send(flow.ones(1), NEXT)
    assert receiving.wait() and x.item() == 1


def test_signatures_are_pytorchs():
    for name in dist.__all__:
        if inspect.isfunction(ours := getattr(dist, name)):
            theirs = inspect.signature(getattr(torch.distributed, name)).parameters
            assert list(inspect.signature(ours).parameters) == [one for one in theirs if one[0] != "_"], name
    assert "transport" not in dir(dist)
