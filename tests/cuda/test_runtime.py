"""Moving tensors, faults, streams, memory and files."""

import copy
import io
import pickle

import pytest
import torch

import fluvial as flow
from fluvial.utils.data import DataLoader, TensorDataset
from tests.cuda.conftest import only_emulated
from tests.cuda.emulator import device as emulated


def test_the_device():
    x = flow.ones(1, device="cuda")
    assert x.device == flow.device("cuda", flow.cuda.current_device()) and x.cuda() is x
    assert repr(x) == "tensor([1.], device='cuda:0')" and x.type() == "fluvial.cuda.FloatTensor"
    assert isinstance(x, flow.cuda.FloatTensor) and not isinstance(x, flow.FloatTensor)
    assert flow.ones(1).type(flow.cuda.LongTensor).is_cuda and x.type("torch.FloatTensor").is_cpu
    assert flow.cuda.get_device_name() and flow.cuda.get_device_capability() >= (7, 5)
    with flow.device("cuda"):
        assert flow.tensor([1]).is_cuda and flow.nn.Linear(1, 1).weight.is_cuda
    with pytest.raises(RuntimeError, match="cuda:99"):
        x.to("cuda:99")


@only_emulated
def test_a_process_keeps_to_one_gpu():
    flow.cuda.init()
    for use in lambda: flow.ones(1, device="cuda:1"), lambda: flow.cuda.set_device(1):
        with pytest.raises(RuntimeError, match="a rank for each GPU"):
            use()
    assert flow.cuda.current_device() == 0


def test_copies_keep_values_and_gradients():
    x = flow.arange(24.0).view(2, 3, 4).requires_grad_()
    for view in x, x.mT, x[:, 1:, ::2], x[:1].expand(3, 3, 4), x[0, 0, 1], x[:0]:
        moved = view.cuda()
        assert moved.tolist() == moved.cpu().tolist() == view.tolist()
        (slope,) = flow.autograd.grad((moved * moved).sum(), x)
        assert flow.equal(slope, flow.autograd.grad((view * view).sum(), x)[0])
    target = flow.zeros(2, 4, dtype=flow.int64, device="cuda")
    target[:, 1:].copy_(flow.tensor([1.0, 2, 3]))
    assert flow.zeros(2, 4).copy_(target).tolist() == [[0, 1, 2, 3]] * 2
    assert flow.vmap(lambda row: row.cuda() * 2, 1)(x).tolist() == (x * 2).transpose(0, 1).tolist()


def test_only_scalars_and_indices_cross_by_themselves():
    x, scalar = flow.tensor([1.0, 2], device="cuda"), flow.tensor(3.0, requires_grad=True)
    (scalar * x).sum().backward()
    assert scalar.grad.is_cpu and scalar.grad == 3
    assert x[flow.tensor([1, 1])].tolist() == x[[1, 1]].tolist() == [2, 2] and x[flow.tensor([True, False])] == 1
    with pytest.raises(RuntimeError, match="cpu and cuda:0"):
        x + flow.ones(2)
    with pytest.raises(TypeError, match=r"tensor.cpu\(\)"):
        x.numpy()


def test_a_bad_index_raises_and_the_gpu_goes_on():
    x, index = flow.arange(4.0, device="cuda"), flow.tensor([1, 9], device="cuda")
    for use in lambda: x[index].tolist(), lambda: (x.clone().index_put_((index,), x[0]), flow.cuda.synchronize()):
        with pytest.raises(IndexError, match="9"):
            use()
        assert x[index % 4].tolist() == [1, 1]


@only_emulated
def test_launches_do_not_wait():
    x, pinned = flow.ones(8, device="cuda"), flow.ones(8).pin_memory()
    index = flow.tensor([0], device="cuda")
    x[index].tolist()
    before = emulated.counts["waits"]
    y = (x * 2 + pinned.to("cuda", non_blocking=True))[index].sum()
    assert emulated.counts["waits"] == before and y == 3


def test_pinned_memory():
    x = flow.arange(6).view(2, 3)[:, ::2]
    assert not x.is_pinned() and x.pin_memory().is_pinned() and flow.equal(x.pin_memory(), x)
    assert flow.zeros(2, pin_memory=True).is_pinned() and flow.tensor([1], pin_memory=True).is_pinned()
    assert all(batch[0].is_pinned() for batch in DataLoader(TensorDataset(x), pin_memory=True))
    with pytest.raises(RuntimeError, match="pinned"):
        x.cuda().pin_memory()


def test_streams_and_events():
    side, (start, end) = flow.cuda.Stream(), (flow.cuda.Event(enable_timing=True) for _ in range(2))
    x = flow.ones(4, device="cuda")
    side.wait_stream(flow.cuda.current_stream())
    with flow.cuda.stream(side):
        assert flow.cuda.current_stream() == side != flow.cuda.default_stream()
        start.record()
        y = x * 2
        x.record_stream(side)
        end.record()
    end.wait()
    assert flow.cuda.current_stream() == flow.cuda.default_stream() and y.sum() == 8
    assert side.query() and start.elapsed_time(end) >= 0
    with pytest.raises(ValueError, match="enable_timing"):
        side.record_event().elapsed_time(end)


def test_memory_statistics():
    flow.cuda.reset_peak_memory_stats()
    before = flow.cuda.memory_allocated()
    x = flow.zeros(1 << 18, device="cuda")
    assert flow.cuda.memory_allocated() == before + x.nbytes
    del x
    assert flow.cuda.memory_allocated() == before and flow.cuda.max_memory_allocated() == before + (1 << 20)
    reserved = flow.cuda.memory_reserved()
    flow.cuda.empty_cache()
    assert before <= flow.cuda.memory_reserved() < reserved <= flow.cuda.max_memory_reserved()
    with pytest.raises(flow.cuda.OutOfMemoryError, match="bytes"):
        flow.zeros(1 << 42, device="cuda")


def test_an_op_that_needs_the_host_says_so():
    with pytest.warns(flow.cuda.HostFallbackWarning, match="Sin of complex64"):
        result = flow.tensor([1j], device="cuda").sin()
    assert result.is_cuda and flow.allclose(result.cpu(), flow.tensor([1j]).sin())


@pytest.mark.parametrize("options", [{"format": "pt"}, {"_use_new_zipfile_serialization": False}])
def test_pytorchs_files_remember_the_device(options):
    x = flow.arange(4.0, device="cuda")
    flow.save([x, x[1:]], file := io.BytesIO(), **options)
    whole, part = flow.load(io.BytesIO(file.getvalue()))
    assert whole.is_cuda and part.data_ptr() == whole.data_ptr() + 4 and part.tolist() == [1, 2, 3]
    for library in flow, torch:
        assert library.load(io.BytesIO(file.getvalue()), map_location="cpu")[1].numpy().tolist() == [1, 2, 3]


def test_other_copies():
    x = flow.arange(4.0, device="cuda")
    flow.save([x], file := io.BytesIO())
    for (copied,) in (
        copy.deepcopy([x]),
        pickle.loads(pickle.dumps([x])),
        flow.load(io.BytesIO(file.getvalue()), "cuda"),
    ):
        assert copied.is_cuda and copied.add_(1).tolist() == [1, 2, 3, 4] and x[0] == 0


def test_a_bad_index_on_another_stream_is_found():
    x, index = flow.arange(4.0, device="cuda"), flow.tensor([9], device="cuda")
    with flow.cuda.Stream():
        x[index]
    with pytest.raises(IndexError, match="9"):
        x.tolist()
