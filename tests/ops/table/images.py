from tests.ops.rows import Op, call, exactly, x

CHANNELS_LAST = x(2, 4, 6, 5).laid("channels_last")
NAN = float("nan")


def rows_of_rank(rank):
    def image(*leading, side=None):
        return x(*leading, *((side,) * rank if side is not None else (7, 6, 5)[:rank]))

    def filters(*leading):
        return x(*leading, *(3, 2, 2)[:rank])

    pools = call(image(2, 3), 2), call(image(3), 3, 2, 1), call(image(1, 2), 3, 2, 1, ceil_mode=True)
    pools += call(image(0, 2), 2), call(CHANNELS_LAST if rank == 2 else image(1, 1), [2] * rank, [1] * rank)
    bad_pools = [call(image(1, 1), **{"kernel_size": 2, **bad}) for bad in BAD_WINDOWS]
    bad_pools += call(image(1, 1, 1), 1), call(image(1, 1, side=0), 1), call(image(1, 0), 1)
    return [
        Op(f"F.conv{rank}d", call(image(2, 3), filters(5, 3), x(5)), call(image(4), filters(6, 2), None, 2, 1, 2, 2),
           call(image(1, 2), filters(3, 2), padding="same"), call(image(0, 2), filters(3, 2), padding="valid"),
           call(CHANNELS_LAST if rank == 2 else image(1, 4), filters(4, 1), groups=4),
           bad=[*(call(image(1, 2), filters(2, 2), **bad) for bad in BAD_CONVOLUTIONS),
                call(image(1, 3), filters(2, 2)),
                call(image(1, 2, side=1), filters(2, 2)), call(image(1, 2), filters(2, 2).to("float64")),
                call(x(3), filters(2, 2))]),
        Op(f"F.max_pool{rank}d", *pools, call(image(2, 2), 2, 1, 1, 2, return_indices=True),
           call(exactly([[[1, NAN, 2, 2]]] if rank == 1 else [[[[1, NAN, 2, 2]]]]).constant, (1, 1, 2)[-rank:]),
           bad=[*bad_pools, call(image(1, 1), 2, dilation=0)]),
        Op(f"F.avg_pool{rank}d", *pools, call(image(1, 2), 3, 2, 1, True, False),
           *([call(image(1, 2), 2, divisor_override=3)] if rank > 1 else []), bad=bad_pools),
    ]  # fmt: skip


BAD_WINDOWS = {"kernel_size": 0}, {"kernel_size": 9}, {"kernel_size": 1.5}, {"stride": 0}, {"padding": 2}
BAD_CONVOLUTIONS = {"stride": 0}, {"padding": -1}, {"groups": 0}, {"bias": x(3)}, {"padding": "same", "stride": 2}

OPS = [
    *rows_of_rank(1),
    *rows_of_rank(2),
    *rows_of_rank(3),
    Op("F.adaptive_avg_pool2d", call(x(2, 3, 4, 6), 1), call(x(3, 4, 6), 2), call(x(1, 2, 5, 7), (3, None)),
       call(x(1, 2, 2, 3), (5, 4)), call(x(0, 2, 3, 3), 2), call(CHANNELS_LAST, (4, 3)),
       bad=[call(x(3, 3), 2), call(x(1, 3, 3), -1), call(x(1, 3, 3), (1, 1, 1)), call(x(1, 0, 3), 2)]),
    Op("F.pad", call(x(2, 3), (1, 2)), call(x(2, 3, 4), (0, -1, 2, 0), value=2), call(x(2), ()), call(x(0, 2), (1, 1)),
       call(CHANNELS_LAST, (1, 1, 1, 1)), bad=[call(x(2), (1,)), call(x(2), (1, 1, 1, 1)), call(x(2), (-2, -1))]),
    Op("F.pad", *(call(x(2, 3, 4), (3, 1, -1, 2), mode) for mode in ("reflect", "replicate", "circular")),
       bad=[call(x(1, 3), (3, 0), "reflect"), call(x(1, 3), (4, 0), "circular"), call(x(1, 0), (1, 1), "replicate"),
            call(x(3), (1, 1), "reflect"), call(x(1, 3), (1, 1), "mirror"), call(x(1, 3), (1, 1), "reflect", 2)]),
]  # fmt: skip
