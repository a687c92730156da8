"""Tensors beside other things: DLPack, buffers, storages, old constructors, subclasses and other processes."""

import copy
import inspect
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial.ir.dtypes import BY_NAME

both = pytest.mark.parametrize("library", [flow, torch])
pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("as_capsule", [False, True])
def test_dlpack_shares_memory_both_ways(name, as_capsule):
    for source, target in (flow, torch), (torch, flow):
        given = source.from_numpy(np.arange(6).reshape(2, 3)).to(getattr(source, name)).t()[1:]
        got = target.from_dlpack(source.utils.dlpack.to_dlpack(given) if as_capsule else given)
        assert (got.dtype, got.stride(), got.data_ptr()) == (getattr(target, name), (1, 3), given.data_ptr())
        assert got.tolist() == given.tolist()
        got.zero_()
        assert not any(given.tolist()[0])


def test_a_capsule_is_used_once_and_keeps_its_memory():
    capsule = flow.to_dlpack(flow.full((10**5,), 2.0))
    kept = flow.from_dlpack(capsule)
    flow.zeros(10**5)
    assert kept.sum() == 2 * 10**5
    with pytest.raises(RuntimeError, match="unused"):
        flow.from_dlpack(capsule)


@both
def test_buffers_and_files(library, tmp_path):
    memory = bytearray(b"\0" + np.float32([1, 2, 3] * 7).tobytes())
    misaligned = library.frombuffer(memory, dtype=library.float32, offset=1)
    assert (misaligned @ misaligned.mul_(2)).item() == 392 and np.frombuffer(memory, np.float32, 1, 1) == 2
    for bad in {"offset": 2}, {"count": 22}, {"offset": -1}, {"count": 0}:
        with pytest.raises(ValueError):
            library.frombuffer(memory, dtype=library.float32, **bad)
    path = str(tmp_path / "file")
    library.from_file(path, shared=True, size=2, dtype=library.int16).fill_(1)
    private = library.UntypedStorage.from_file(path, shared=False, nbytes=4)
    library.asarray(private[2:4], dtype=library.uint8).view(dtype=library.int16).add_(1)
    assert private.tolist() == [1, 0, 2, 0] and (tmp_path / "file").read_bytes() == b"\1\0\1\0"
    with pytest.raises(RuntimeError):
        library.from_file(path, size=2)


@both
def test_asarray_copies_only_as_told(library):
    array = np.zeros(2)
    library.asarray(array).add_(1)
    library.asarray(array, copy=True).add_(1)
    assert array.tolist() == [1, 1] and library.asarray([1, 2]).dtype is library.int64
    with pytest.raises(ValueError):
        library.asarray(array, dtype=library.float32, copy=False)


@both
def test_storages(library):
    x = library.arange(6, dtype=library.int16)
    typed = x[2:].storage()
    typed[1] = 9
    assert (len(typed), typed.dtype, x[1], x.untyped_storage().tolist()[:4]) == (6, library.int16, 9, [0, 0, 9, 0])
    view = library.ShortTensor().set_(typed, 1, (2, 2), (1, 2))
    assert view.tolist() == [[9, 3], [2, 4]] and library.empty(0).short().set_(view).is_set_to(view)
    assert library.ShortStorage.from_buffer(b"\1\2", "big").tolist() == [258]
    assert copy.deepcopy(typed).tolist() == typed.clone().tolist() == x.tolist()


def test_set_cannot_reach_beyond_the_storage():
    storage = flow.zeros(4).untyped_storage()
    for arguments in (0, (5,)), (3, (2,)), (-1, (1,)), (0, (2,), (4,)), (1, (2,), (-1,)), (0, (2, 2), (1,)):
        with pytest.raises(RuntimeError, match="^set_: "):
            flow.empty(0).set_(storage, *arguments)


@both
def test_typed_constructors(library):
    x = library.LongTensor([[1, 2]])
    assert isinstance(x, library.LongTensor) and not isinstance(x, library.FloatTensor)
    assert x.type() == f"{library.__name__}.LongTensor" and x.type("torch.HalfTensor").dtype is library.float16
    assert library.BoolTensor(2, 3).shape == (2, 3) and x.new([1.5]).tolist() == [1] and x.new(3).shape == (3,)
    with pytest.raises(TypeError):
        library.FloatTensor(x)
    with pytest.raises(ValueError):
        x.type("float")


def test_the_default_device_holds_for_a_block():
    with flow.device("meta"):
        model = flow.nn.Sequential(flow.nn.Linear(2**20, 2**20), flow.nn.BatchNorm1d(2**20))
        assert flow.tensor([]).is_meta and flow.arange(3).is_meta and model(flow.randn(2, 2**20)).is_meta
        assert flow.ones(2, device="cpu").softmax(0).tolist() == [0.5, 0.5]
    assert all(value.is_meta for value in model.state_dict().values()) and flow.ones(1).is_cpu


def add_one(tensor):
    tensor += 1


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_shared_memory_reaches_other_processes(start_method):
    shared, private = flow.zeros(3).share_memory_(), flow.zeros(3)
    for tensor in shared[1:], private:
        child = multiprocessing.get_context(start_method).Process(target=add_one, args=(tensor,))
        child.start()
        child.join()
    assert (shared.tolist(), private.tolist()) == ([0, 1, 1], [0, 0, 0]) and not copy.deepcopy(shared).is_shared()


@pytest.mark.parametrize(
    "use",
    [
        lambda: flow.ones(1).to_sparse(),
        lambda: flow.zeros(1, layout=flow.sparse_coo),
        lambda: flow.sparse.mm(1, 2),
        lambda: flow.nested.nested_tensor([]),
        lambda: flow.ones(1).refine_names("N"),
        lambda: flow.ones(1).to(flow.qint8),
        lambda: flow.jit.script(len),
    ],
)
def test_what_is_out_of_scope_says_so(use):
    with pytest.raises(NotImplementedError, match="not supported"):
        use()


SUBCLASSES = """
import pickle
import {} as library

HANDLED = [library.add, library.nn.functional.softmax]

class Tagged(library.Tensor):
    pass

class Logged(library.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        print("saw", func.__name__, func in HANDLED)
        return super().__torch_function__(func, types, args, kwargs)

class Weight(library.nn.Parameter):
    pass

leaf = library.ones(2, 2, requires_grad=True)
x = leaf.as_subclass(Tagged)
results = x + 1, 2 * x, leaf - x, x[0], x.T, library.cat([leaf, x]), x.max(0).values, library.nn.Linear(2, 2)(x)
results += Tagged([1.0]).exp(), pickle.loads(pickle.dumps(Tagged([1.0])))
print([type(result).__name__ for result in (*results, Weight(leaf) * 2, leaf * 2)])
(x * x).sum().backward()
print(leaf.grad.tolist(), type(leaf.grad).__name__, Tagged([1.0]))
logged = library.Tensor._make_subclass(Logged, library.ones(2))
library.nn.functional.softmax(library.add(logged, 1).sum(0, keepdim=True), 0)
try:
    library.add(logged, x)
except TypeError:
    print("neither takes it")
"""


def test_subclasses_behave_as_in_pytorch():
    """In a process of its own, since the first subclass changes every op for good."""
    ours, theirs = (
        subprocess.run([sys.executable, "-c", SUBCLASSES.format(name)], stdout=subprocess.PIPE, check=True).stdout
        for name in ("fluvial", "torch")
    )
    assert ours.decode() == theirs.decode()


CLOSE_OR_NOT = [
    lambda lib: (lib.ones(2), lib.ones(2) + 1e-6, {}),
    lambda lib: (lib.ones(2).double(), lib.ones(2).double() + 1e-6, {}),
    lambda lib: (lib.ones(2), lib.ones(2).double(), {}),
    lambda lib: (lib.ones(2), lib.ones(2).double(), {"check_dtype": False}),
    lambda lib: (lib.ones(2), lib.ones(1), {}),
    lambda lib: (lib.tensor([2**60]), lib.tensor([2**60 + 1]), {}),
    lambda lib: (lib.tensor([lib.nan, lib.inf]), lib.tensor([lib.nan, lib.inf]), {}),
    lambda lib: (lib.tensor([lib.nan, lib.inf]), lib.tensor([lib.nan, lib.inf]), {"equal_nan": True}),
    lambda lib: (lib.ones(2, 2).t(), lib.ones(2, 2), {"check_stride": True}),
    lambda lib: ([1, {"a": 2.0}, None], (1, {"a": 2.0 + 1e-9}, None), {}),
    lambda lib: ([1], [1, 2], {}),
    lambda lib: ({"a": 1}, {"b": 1}, {}),
    lambda lib: (np.ones(2), lib.ones(2), {}),
    lambda lib: (1.0, 1.1, {"rtol": 0.1}),
    lambda lib: (1.0, 1.1, {"rtol": 0.1, "atol": 0}),
]


@pytest.mark.parametrize("case", CLOSE_OR_NOT)
def test_assert_close_judges_as_pytorch_does(case):
    def verdict(library):
        actual, expected, options = case(library)
        try:
            return library.testing.assert_close(actual, expected, **options)
        except Exception as error:
            return type(error)

    assert verdict(flow) is verdict(torch)


@both
@pytest.mark.filterwarnings("ignore")
def test_spellings_that_older_programs_use(library):
    x, size = library.ones(1), library.Size([2])
    assert x.clone().add_(2, x).addcmul_(3, x, x).sub(0.5, x).item() == 5.5
    assert library.where(library.ByteTensor([1, 0]), 1, 2).tolist() == [1, 2]
    assert type((1,) + size) is type(size * 2) is library.Size
    assert library.float64.to_complex().to_real() is library.float64
    assert isinstance(x, library.autograd.Variable) and library.compile(abs, disable=True, mode="default")(-x) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda library: [np.float32(1), 2.0],
        lambda library: [[0], [np.float64(2)]],
        lambda library: [library.tensor(1), 2.5],
        lambda library: [1, library.tensor(2.0).half()],
        lambda library: [library.ones(1), library.ones(1, 1, requires_grad=True)],
    ],
)
def test_mixed_data_gets_pytorchs_dtype_and_shape(make):
    ours, theirs = (library.tensor(make(library)) for library in (flow, torch))
    assert (ours.numpy().dtype, ours.tolist()) == (theirs.numpy().dtype, theirs.tolist())


@both
def test_the_old_constructor_ignores_the_default_device(library):
    with library.device("meta"):
        assert library.Tensor([3]).item() == 3


@pytest.mark.parametrize("namespace", [flow, flow.nn.functional, flow.linalg, flow.fft, flow.special])
def test_public_functions_can_be_pickled(namespace):
    """Models hold them, as a Transformer layer holds its activation."""
    for function in filter(inspect.isfunction, (getattr(namespace, name) for name in namespace.__all__)):
        assert pickle.loads(pickle.dumps(function)) is function


def test_methods_can_be_pickled():
    """Transforms hold them, and go to workers that are spawned."""
    for method in flow.Tensor.float, flow.Tensor.add, flow.Tensor.cos_, flow.Tensor.view_as, flow.Tensor.size:
        assert pickle.loads(pickle.dumps(method)) is method
