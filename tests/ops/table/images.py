from tests.ops.rows import Op, call, each, exactly, positive, x

CHANNELS_LAST = x(2, 4, 6, 5).laid("channels_last")
HALVES = "float16", "bfloat16"  # in which PyTorch rounds positions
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
        Op(f"F.conv_transpose{rank}d", call(image(2, 3, side=3), filters(3, 2), x(2), 2, 1, 1),
           call(image(4, side=2), filters(4, 3), output_padding=1, groups=2, dilation=2),
           call(CHANNELS_LAST if rank == 2 else image(0, 4), filters(4, 1), stride=3),
           bad=[call(image(1, 2), filters(2, 2), **bad) for bad in BAD_TRANSPOSES]),
        Op(f"F.max_pool{rank}d_with_indices", call(image(1, 2), 2)),
        Op(f"F.adaptive_max_pool{rank}d", call(image(2, 3), 4, True), call(image(2, side=2), 3), call(image(0, 2), 2),
           bad=[call(image(1, 1), -1), call(image(1, 1, side=0), 1), call(image(1, 1, 1), 1)]),
        Op(f"F.adaptive_max_pool{rank}d_with_indices", call(image(1, 2), 1)),
        Op(f"F.lp_pool{rank}d", call(image(2, 2), 2, 2, ceil_mode=True), call(image(2), float("-inf"), 3, 1),
           bad=[call(image(1, 1), 2, 9)]),
        Op(f"F.max_unpool{rank}d", call(x(*[1] * rank, 2), nested([3, 0], rank), 2),
           call(x(1, *[1] * rank, 2), nested([1, 4], rank + 1), 2, output_size=[2] * (rank - 1) + [5]),
           bad=[call(x(*[1] * rank, 2), nested([0, 99], rank), 2), call(x(*[1] * rank, 2), nested([0], rank), 2),
                call(x(*[1] * rank, 2), nested([0, 1], rank), 2, output_size=[9] * rank)]),
    ]  # fmt: skip


def nested(indices, depth):
    return nested([indices], depth - 1) if depth else exactly(indices, "int64")


def fractional_rows(rank):
    image, offsets = x(2, 2, *(9, 8, 7)[:rank]), {"_random_samples": x(2, 2, rank, low=0, high=1).constant}
    return [
        Op(f"F.fractional_max_pool{rank}d", call(image, 2, (4, 3, 5)[:rank], return_indices=True, **offsets),
           call(image, 3, output_ratio=[0.5] * rank, **offsets), bad=[call(image, 2), call(image, 3, 8)],
           unlike=HALVES),
        Op(f"F.fractional_max_pool{rank}d_with_indices", call(image, 2, 1, **offsets)),
    ]  # fmt: skip


BAD_WINDOWS = {"kernel_size": 0}, {"kernel_size": 9}, {"kernel_size": 1.5}, {"stride": 0}, {"padding": 2}
BAD_CONVOLUTIONS = {"stride": 0}, {"padding": -1}, {"groups": 0}, {"bias": x(3)}, {"padding": "same", "stride": 2}
BAD_TRANSPOSES = {"stride": 0}, {"padding": 9}, {"output_padding": 1}, {"groups": 3}, {"bias": x(3)}
IMAGE, VOLUME, GRID = x(2, 3, 5, 4), x(1, 2, 3, 4, 2), x(2, 3, 2, 2, low=-1.5, high=1.5)
STATISTICS = x(3).constant, positive(3).constant

OPS = [
    *rows_of_rank(1),
    *rows_of_rank(2),
    *rows_of_rank(3),
    *fractional_rows(2),
    *fractional_rows(3),
    Op("F.conv_tbc", call(x(5, 2, 3).laid("contiguous"), x(2, 3, 4).laid("contiguous"), x(4), 1),
       bad=[call(x(5, 3), x(2, 3, 4), x(4))]),
    Op("F.adaptive_avg_pool1d", call(x(2, 3, 5), 3), call(x(3, 2), [5]), bad=[call(x(3), 2), call(x(1, 3), -1)]),
    Op("F.adaptive_avg_pool3d", call(x(1, 2, 4, 3, 5), (3, None, 2)), call(x(2, 2, 3, 2), 1),
       bad=[call(x(1, 2, 2, 2), (1, 1))]),
    Op("F.adaptive_avg_pool2d", call(x(2, 3, 4, 6), 1), call(x(3, 4, 6), 2), call(x(1, 2, 5, 7), (3, None)),
       call(x(1, 2, 2, 3), (5, 4)), call(x(0, 2, 3, 3), 2), call(CHANNELS_LAST, (4, 3)),
       bad=[call(x(3, 3), 2), call(x(1, 3, 3), -1), call(x(1, 3, 3), (1, 1, 1)), call(x(1, 0, 3), 2)]),
    Op("F.pad", call(x(2, 3), (1, 2)), call(x(2, 3, 4), (0, -1, 2, 0), value=2), call(x(2), ()), call(x(0, 2), (1, 1)),
       call(CHANNELS_LAST, (1, 1, 1, 1)), bad=[call(x(2), (1,)), call(x(2), (1, 1, 1, 1)), call(x(2), (-2, -1))]),
    Op("F.pad", *(call(x(2, 3, 4), (3, 1, -1, 2), mode) for mode in ("reflect", "replicate", "circular")),
       bad=[call(x(1, 3), (3, 0), "reflect"), call(x(1, 3), (4, 0), "circular"), call(x(1, 0), (1, 1), "replicate"),
            call(x(3), (1, 1), "reflect"), call(x(1, 3), (1, 1), "mirror"), call(x(1, 3), (1, 1), "reflect", 2)]),
    Op("F.interpolate", call(IMAGE, (7, 3)), call(x(1, 2, 5), scale_factor=1.7, mode="nearest-exact"),
       call(VOLUME, scale_factor=2), call(x(0, 2, 3), 2),
       bad=[call(IMAGE), call(IMAGE, 2, 2.0), call(IMAGE, 0), call(IMAGE, (2, 2, 2)), call(IMAGE, 1.5),
            call(IMAGE, 2, align_corners=True), call(IMAGE, 2, mode="linear"), call(x(2, 2), 2),
            call(IMAGE, scale_factor=-1.0), call(IMAGE, 2, antialias=True), call(IMAGE, 2, mode="lanczos")]),
    Op("F.interpolate", call(CHANNELS_LAST, scale_factor=(1.7, 0.6), mode="bilinear"),
       call(IMAGE, (8, 1), mode="bicubic", align_corners=True), call(IMAGE, (2, 7), mode="bicubic", antialias=True),
       call(IMAGE, 3, mode="lanczos", antialias=True)),
    Op("F.interpolate", call(IMAGE, 3, mode="area"), call(x(1, 2, 5), 8, mode="linear", align_corners=True),
       call(VOLUME, scale_factor=1.5, mode="trilinear", recompute_scale_factor=True)),
    *each("F.upsample F.upsample_nearest F.upsample_bilinear", call(IMAGE, scale_factor=2)),
    Op("F.grid_sample", call(IMAGE, GRID), call(x(2, 9, 3, 4), GRID, "bicubic", "reflection", True),
       call(VOLUME, x(1, 2, 1, 3, 3), padding_mode="border"), call(IMAGE, GRID, "nearest", "reflection"),
       bad=[call(IMAGE, x(1, 2, 2, 2)), call(IMAGE, GRID, "cubic"), call(IMAGE, GRID.to("float64")),
            call(VOLUME, x(1, 1, 1, 1, 3), "bicubic"), call(x(2, 1, 0, 2), GRID)], unlike=HALVES),
    Op("F.affine_grid", call(x(2, 2, 3).to("float64"), (2, 1, 3, 4)),
       call(x(1, 3, 4).to("float64"), (1, 2, 2, 1, 3), True),
       bad=[call(x(1, 3, 3), (1, 1, 2, 2)), call(x(1, 2, 3), (1, 1, 2)), call(x(1, 2, 3), (1, 1, -2, 2)),
            call(x(1, 2, 3), (2, 1, 2, 2))]),
    Op("F.unfold", call(IMAGE, (2, 3), 2, (0, 1), (2, 1)), call(x(2, 3, 3), 2), call(x(0, 2, 3, 3), 2),
       bad=[call(IMAGE, 9), call(IMAGE, 2, stride=0)]),
    Op("F.fold", call(x(2, 12, 4), (5, 4), (2, 3), 2, (0, 1), (2, 1)), call(x(8, 4), 3, 2), call(x(0, 4, 4), 3, 2),
       bad=[call(x(1, 5, 4), 3, 2), call(x(1, 4, 5), 3, 2), call(x(1, 4, 4), -3, 2), call(x(4), 3, 2)]),
    Op("F.pixel_shuffle", call(x(2, 1, 8, 2, 3), 2), call(CHANNELS_LAST, 2), call(x(1, 2, 2), 1),
       bad=[call(IMAGE, 2), call(IMAGE, 0), call(x(4, 4), 2)]),
    Op("F.pixel_unshuffle", call(x(2, 3, 4, 6), 2), call(x(1, 3, 3), 3), bad=[call(IMAGE, 2), call(IMAGE, -1)]),
    Op("F.channel_shuffle", call(x(2, 6, 3), 3), call(CHANNELS_LAST, 2), bad=[call(IMAGE, 2), call(x(2, 2), 2)]),
    Op("F.group_norm", call(x(2, 6, 5), 3, x(6), x(6)), call(x(2, 4, 3, 2), 2, eps=0.5), call(x(0, 4), 2),
       bad=[call(IMAGE, 2), call(x(3), 1), call(IMAGE, 3, x(2)), call(x(1, 2), 2)]),
    Op("F.instance_norm", call(IMAGE, *STATISTICS, x(3), x(3), momentum=0.3), call(x(2, 3, 4)),
       call(x(2, 3, 1), *STATISTICS, use_input_stats=False),
       bad=[call(x(2, 3, 1)), call(IMAGE, use_input_stats=False), call(IMAGE, weight=x(2))]),
    Op("F.rms_norm", call(x(3, 37), (37,), x(37)), call(x(2, 3, 4), [3, 4], eps=0.5), call(x(0, 3), (3,)),
       bad=[call(x(2, 3), (2,)), call(x(2, 3), (3,), x(2))]),
    Op("F.local_response_norm", call(x(2, 5, 3), 2, 0.5), call(IMAGE, 3, 2.0, 0.5, 2.0), bad=[call(x(2, 3), 2)]),
    Op("F.normalize", call(x(3, 4)), call(x(2, 3), 1, 0, 2.0), bad=[call(x(3))]),
]  # fmt: skip
