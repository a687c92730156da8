"""Every writer, killed at each of its steps, and out of room at many sizes."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys
import threading
import traceback
import warnings

import pytest
from tqdm import tqdm

import fluvial as flow
from fluvial.extras import data
from fluvial.mock.for_torch.hub import download_url_to_file
from fluvial.serialization.drafts import writing
from tests import stored
from tests.extras import record_files as made

COUNT = 3000  # numbers in each version, which is more than a file's buffer holds
STEPS = {"mkdir", "open", "flock", "fsync", "chmod", "replace", "remove", "unlink", "rmdir"}


def values(version):
    return flow.full((COUNT,), version, dtype=flow.int32)


def version_in(tensor):
    (version,) = set(tensor.flatten().tolist())
    assert tensor.numel() == COUNT
    return version


def saving(name, save=flow.save, **options):
    return (
        lambda folder, version: save(values(version), folder / name, **options),
        lambda folder: version_in(flow.load(folder / name)),
    )


def download(folder, version):
    download_url_to_file((folder.parent / f"source-{version}").as_uri(), str(folder / "file"), progress=False)


def train(folder, version):
    """Each version is one more step, with a save, a new pointer and pruning."""

    class Stop(flow.trainer.Hook):
        def before_step(self, trainer):
            if trainer.step == version:
                raise StopIteration

    trainer = stored.trainer(folder, steps=9, period=1, keep=1)
    trainer.hooks = [Stop(), trainer.hooks[-1]]
    trainer.resume()
    with pytest.raises(StopIteration):
        trainer.train()


def resumed_step(folder):
    (trainer := stored.trainer(folder)).resume()
    return trainer.step


def megatron_version(folder):
    return version_in(data.GPTIndexedBinDataReader(folder / "text", COUNT - 1, 1, 1, shuffle=False)())


WRITERS = {
    "safetensors": saving("file"),
    "zip": saving("file.pt"),
    "old format": saving("file.pt", _use_new_zipfile_serialization=False),
    "sharded": saving("run", flow.parallel.save),
    "trainer": (train, resumed_step),
    "download": (download, lambda folder: version_in(flow.load(folder / "file"))),
    "OFRecord": (
        lambda folder, version: made.ofrecord(folder, 3, x=values(version)),
        lambda folder: version_in(data.OFRecordRawDecoder("x", (1000,), flow.int32, truncate=True)(ofrecords(folder))),
    ),
    "OneRec": (
        lambda folder, version: made.onerec(folder, 1, x=values(version)),
        lambda folder: version_in(data.OneRecDecoder("x", flow.int32, (COUNT,))(onerecs(folder))),
    ),
    # The versions are cut differently, so that one's index would misread the other's tokens.
    "Megatron": (lambda folder, version: made.megatron(folder, values(version).chunk(version)), megatron_version),
}


def ofrecords(folder):
    batch = data.OFRecordReader(folder, 3)()
    assert made.ids(batch).tolist() == [0, 1, 2]
    return batch


def onerecs(folder):
    return data.OneRecReader([folder / "0.onerec"])()


@pytest.fixture(params=WRITERS)
def writer(request, tmp_path):
    for version in 1, 2, 3:
        flow.save(values(version), tmp_path / f"source-{version}")
    (tmp_path / "old").mkdir()
    WRITERS[request.param][0](tmp_path / "old", 1)
    return WRITERS[request.param]


def copy_of_old(tmp_path):
    shutil.rmtree(tmp_path / "new", ignore_errors=True)
    return shutil.copytree(tmp_path / "old", tmp_path / "new")


def litter_in(folder):
    shards = [path.parent for path in folder.rglob("shards-*")]
    return [*folder.rglob(".*"), *(path for path in shards if shards.count(path) > 1)]


def in_child(action, *arguments):
    """The exit status of a forked process, or minus the signal that ended it."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about forking beside threads
        child = os.fork()
    if not child:
        try:
            tqdm.set_lock(threading.RLock())  # its usual lock is shared with the parent, and a kill would leave it held
            action(*arguments)
            os._exit(0)
        finally:
            os.write(2, traceback.format_exc().encode())
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_a_kill_at_any_step_leaves_the_old_or_the_new(writer, tmp_path):
    write, read = writer

    def killed_at(fatal, folder):
        steps = itertools.count()

        def watch(frame, event, function):
            if event == "c_call" and function.__name__ in STEPS and next(steps) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(watch)
        write(folder, 2)

    found, stride = [], 3 if write is train else 1  # the trainer's steps are mostly those of a sharded save
    while status := in_child(killed_at, stride * len(found), folder := copy_of_old(tmp_path)):
        assert status == -signal.SIGKILL
        lacks_index = read is megatron_version and not (folder / "text.idx").exists()  # between its two renames
        found.append(None if lacks_index else read(folder))
        write(folder, 3)
        assert read(folder) == 3 and not litter_in(folder)
    assert [version for version, _ in itertools.groupby(filter(None, found))] == [1, 2]


@pytest.mark.parametrize("is_fatal", [False, True], ids=["error", "killed"])
def test_running_out_of_room_leaves_the_old(writer, is_fatal, tmp_path):
    write, read = writer

    def limited_to(size, folder):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        with pytest.raises(OSError, match=str(folder)) as failure:
            write(folder, 2)
        assert failure.value.errno == errno.EFBIG

    largest = max(path.stat().st_size for path in (tmp_path / "old").rglob("*") if path.is_file())
    for size in 0, largest // 2, largest - 100:
        status = in_child(limited_to, size, folder := copy_of_old(tmp_path))
        assert status == (-signal.SIGXFSZ if is_fatal else 0)
        assert read(folder) == 1 and (is_fatal or not litter_in(folder))
        write(folder, 2)
        assert read(folder) == 2 and not litter_in(folder)


def test_a_file_is_flushed_before_it_is_renamed_and_its_folder_after(writer, tmp_path, monkeypatch):
    events = []

    def note(name, describe):
        def noted(*arguments, original=getattr(os, name), **options):  # noqa: B008
            original(*arguments, **options)
            events.append((name, *describe(*arguments)))

        monkeypatch.setattr(os, name, noted)

    folder = copy_of_old(tmp_path)
    note("fsync", lambda descriptor: [os.readlink(f"/proc/self/fd/{descriptor}")])
    note("replace", lambda source, target: [source, target])
    note("mkdir", lambda path, *mode: [os.fspath(path)])
    writer[0](folder, 2)
    assert "replace" in [name for name, *_ in events]
    for number, (name, *paths) in enumerate(events):
        assert name != "replace" or ("fsync", paths[0]) in events[:number]
        assert (
            name == "fsync" or not os.path.exists(paths[-1]) or ("fsync", os.path.dirname(paths[-1])) in events[number:]
        )


def test_a_disk_that_fails_at_the_flush_leaves_the_old(writer, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"No space.*{tmp_path}"):
        patch.setattr(os, "fsync", fail)
        writer[0](tmp_path / "old", 2)
    assert writer[1](tmp_path / "old") == 1 and not litter_in(tmp_path / "old")


def test_two_writers_of_one_path_do_not_mix(tmp_path):
    with writing(tmp_path / "file") as first:
        first.write(b"first")
        with writing(tmp_path / "file") as second:
            second.write(b"the second")
        assert (tmp_path / "file").read_bytes() == b"the second"
    assert (tmp_path / "file").read_bytes() == b"first" and os.listdir(tmp_path) == ["file"]


def test_a_record_writer_that_fails_or_is_dropped_keeps_the_old_file(tmp_path):
    before = (path := made.ofrecord(tmp_path, 2) / "part-0").read_bytes()
    with pytest.raises(KeyError), data.OFRecordWriter(path) as writer:
        writer.write({"id": 5})
        raise KeyError
    with pytest.warns(RuntimeWarning, match="never closed.*part-0"):
        data.OFRecordWriter(path).write({"id": 5})
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["part-0"]


def test_what_a_kill_has_left_does_not_count_among_the_checkpoints_kept(tmp_path):
    (tmp_path / "step_0000003/shards").mkdir(parents=True)
    stored.trainer(tmp_path, steps=5, period=2, keep=2).train()
    assert sorted(path.name for path in tmp_path.glob("step_*")) == ["step_0000002", "step_0000004"]


def test_a_resumed_run_keeps_a_better_checkpoint_from_after_the_one_that_it_resumes(tmp_path):
    stored.trainer(tmp_path, steps=4, period=2).train()
    (tmp_path / "last_checkpoint").write_text("step_0000002")  # as after a kill in the final save
    (shorter := stored.trainer(tmp_path, steps=3)).resume()
    shorter.train()
    assert [flow.load(tmp_path / name)["step"] for name in ("best", "final")] == [4, 3]


@pytest.mark.parametrize("name", ["new/", "new.pt/"])
def test_a_folder_s_name_is_not_given_to_a_file(tmp_path, name):
    with pytest.raises(RuntimeError, match="names a folder"):
        flow.save(values(1), f"{tmp_path}/{name}")
    with pytest.raises(IsADirectoryError, match="new"), writing(f"{tmp_path}/{name}"):
        pass
    assert not list(tmp_path.iterdir())
