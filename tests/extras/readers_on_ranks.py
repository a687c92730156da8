"""A program for two ranks, whose default generators have different seeds."""

import sys
from pathlib import Path

import numpy as np

import fluvial as flow
from fluvial.extras import data, image
from tests.extras.record_files import READERS, ids, ofrecord, shuffled_reader

rank, both = flow.env.get_rank(), flow.placement.all("cpu")
split = {"placement": both, "sbp": flow.sbp.split(0)}


def gathered(value):
    flow.distributed.all_gather_object(values := [None, None], value)
    return values


def check(kind, folder):
    make = shuffled_reader(kind, folder)
    local, whole = make(3, random_seed=5), make(6, random_seed=5, **split)
    batches = [ids(whole()) for _ in range(2)]
    assert batches[0].shape == (6,) and batches[0].sbp == (flow.sbp.split(0),)
    assert [batch.to_local().tolist() for batch in batches] == [ids(local()).tolist() for _ in range(2)]
    if kind in ("megatron", "coin"):
        replicated = make(6, random_seed=5, placement=both, sbp=flow.sbp.broadcast)
        assert [batch.tolist() for batch in batches] == [ids(replicated()).tolist() for _ in range(2)]
    else:  # an epoch has each sample once, with no seed given
        unseeded = make(6)
        assert sorted(np.ravel(gathered(ids(unseeded()).tolist()))) == list(range(12))

    resumed = make(6, **split)
    resumed.load_state_dict(gathered(whole.state_dict())[0])  # a sharded checkpoint keeps only rank 0's
    assert [ids(resumed()).tolist() for _ in range(3)] == [ids(whole()).tolist() for _ in range(3)]

    if not kind.startswith("onerec"):  # `ids` cannot tell the format on a rank without records
        alone = ids(make(12, placement=flow.placement("cpu", [1]), sbp=flow.sbp.broadcast)())
        assert alone.shape == (12,) and alone.to_local().numel() == 12 * rank


def check_images(folder):
    ofrecord(folder, 2, 2, image=b"P6 8 8 255 " + bytes(range(192)))
    for where in split, {"placement": flow.placement("cpu", [1]), "sbp": flow.sbp.broadcast}:
        images, labels = data.OFRecordImageClassificationReader(folder, "image", "id", 4, 2, **where)()
        dense = image.Resize((3, 2))(image.random_crop()(images))[0]
        mirrored = image.CropMirrorNormalize()(dense, data.CoinFlip(4, probability=1, **where)())
        assert mirrored.shape == (4, 3, 2, 3) and labels.tolist() == [0, 1, 2, 3]
        assert np.array_equal(mirrored.numpy(), dense.numpy().transpose(0, 3, 1, 2)[..., ::-1])


if __name__ == "__main__":
    flow.manual_seed(rank)
    for kind in *READERS, "images":
        (folder := Path(sys.argv[1], f"{kind}-{rank}")).mkdir()
        check_images(folder) if kind == "images" else check(kind, folder)
    print("checked")
