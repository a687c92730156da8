"""What every reader does: resuming, threads and files, forks, static plans and ranks."""

import copy
import gc
import os
import pickle
import threading
import time

import pytest

import fluvial as flow
from fluvial import nn
from fluvial.extras import data, image
from tests.distributed.launching import launch
from tests.extras.record_files import READERS, ids, ofrecord, shuffled_reader


@pytest.fixture(params=READERS)
def make(request, tmp_path):
    return shuffled_reader(request.param, tmp_path)


def take(reader, count):
    return [ids(reader()).tolist() for _ in range(count)]


@pytest.mark.parametrize("done", [0, 1, 7])
def test_a_saved_position_resumes_exactly(make, done, tmp_path):
    reader, other = make(5), make(5)
    take(reader, done), take(other, 2)
    flow.save(reader.state_dict(), tmp_path / "position.safetensors")
    copies = copy.deepcopy(reader), pickle.loads(pickle.dumps(reader))
    other.load_state_dict(flow.load(tmp_path / "position.safetensors"))
    wanted = take(reader, 8)
    assert [take(each, 8) for each in (other, *copies)] == [wanted] * 3


def test_the_seed_decides_the_order(make):
    first, same, other = (take(make(4, random_seed=seed), 9) for seed in (1, 1, 2))
    assert first == same != other


def test_a_position_that_does_not_fit_is_refused(make):
    reader = make(4, random_seed=1)
    newer = {"_extra_state": reader.state_dict()["_extra_state"] | {"version": 2}}
    for state, reason in (make(3).state_dict(), "=3, not 4"), (newer, "Upgrade"), ({"_extra_state": 3}, "position"):
        with pytest.raises(RuntimeError, match=reason):
            reader.load_state_dict(state)
    assert take(reader, 2) == take(make(4, random_seed=1), 2)


def test_a_dropped_reader_leaves_no_thread_or_file(make, tmp_path):
    before = set(threading.enumerate())
    take(reader := make(4), 2)
    (thread,) = set(threading.enumerate()) - before
    del reader
    gc.collect()
    thread.join(10)
    gc.collect()
    assert not thread.is_alive()
    links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    assert not [link for link in links if link.startswith(str(tmp_path))]


def test_it_reads_ahead(tmp_path):
    reader = nn.OFRecordReader(ofrecord(tmp_path, 9))
    reader()
    while not all(batch.done() for batch in reader._prefetcher.ahead):
        time.sleep(0.01)
    (tmp_path / "part-0").unlink()
    assert take(reader, 2) == [[1], [2]]
    with pytest.raises(FileNotFoundError, match="part-0"):
        reader()
    ofrecord(tmp_path, 9)
    assert take(reader, 1) == [[3]]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_from_the_same_place(make):
    take(reader := make(4), 1)
    wanted = take(copy.deepcopy(reader), 5)
    if not (child := os.fork()):
        try:
            os._exit(take(reader, 5) != wanted)
        finally:
            os._exit(2)
    assert take(reader, 5) == wanted
    assert os.waitpid(child, 0)[1] == 0


def test_a_static_plan_gets_a_new_batch_each_time(make):
    reader = make(4, random_seed=3)
    step = flow.compile(lambda: ids(reader()) + 0, static=True)
    assert [step().tolist() for _ in range(5)] == take(make(4, random_seed=3), 5)


def test_a_graph_runs_a_whole_pipeline_each_time(tmp_path):
    class Pipeline(nn.Module):
        def __init__(self):
            super().__init__()
            self.reader = data.OFRecordImageClassificationReader(tmp_path, "image", "id", 2)
            self.crop, self.coin = image.random_crop(seed=1), nn.CoinFlip(2, 1)

        def forward(self):
            images, labels = self.reader()
            dense = image.Resize((3, 2))(self.crop(images))[0]
            return nn.CropMirrorNormalize()(dense, self.coin()).flatten(1) + labels[:, None]

    class Step(nn.Graph):
        def __init__(self):
            super().__init__()
            self.pipeline = Pipeline()

        def build(self):
            return self.pipeline()

    ofrecord(tmp_path, 7, image=b"P6 8 8 255 " + bytes(range(192)))
    graph, eager, resumed = Step(), Pipeline(), Step()
    assert [graph().tolist() for _ in range(4)] == [eager().tolist() for _ in range(4)]
    resumed.load_state_dict(graph.state_dict())
    assert resumed().tolist() == eager().tolist()


def test_bad_arguments(make):
    everywhere = flow.placement.all("cpu")
    with pytest.raises(ValueError, match="batch_size must be at least 1"):
        make(0)
    with pytest.raises(NotImplementedError, match="CPU"):
        make(1, device="cuda")
    with pytest.raises(ValueError, match="placement and an sbp"):
        make(1, placement=everywhere)
    with pytest.raises(ValueError, match="split.0. or broadcast"):
        make(1, placement=everywhere, sbp=flow.sbp.partial_sum)


def test_coin_flips_have_their_probability():
    tosses = nn.CoinFlip(10_000, 0, probability=0.2)()
    assert tosses.dtype == flow.int8 and abs(tosses.numpy().mean() - 0.2) < 0.02


def test_on_two_ranks(tmp_path):
    done = launch(2, "-m", "tests.extras.readers_on_ranks", tmp_path, timeout=120)
    assert done.returncode == 0 and done.stdout.count("checked") == 2, done.stdout + done.stderr
