"""Turning the aliases on and off, and the answers of the parts that only they have."""

import struct
import subprocess
import sys
import textwrap

import pytest
import torch

from tests.distributed.launching import launch


def run(folder, source, *prefix):
    (script := folder / "script.py").write_text(textwrap.dedent(source))
    done = subprocess.run([sys.executable, *prefix, script, "an argument"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def aliased(folder, source):
    return run(folder, source, "-m", "fluvial.mock")


def test_the_real_package_and_the_alias_alternate(tmp_path):
    source = """
    import importlib.metadata, os, sys
    import torch
    import torch.nn as nn
    import fluvial as flow

    real, path = torch, os.environ.get("PYTHONPATH")
    def sides():
        import torch.nn.functional as F
        print(torch.Tensor is flow.Tensor, nn.Linear is flow.nn.Linear, F is flow.nn.functional,
              "fluvial" in importlib.metadata.version("torch"), flow.int8)
    with flow.mock_torch.enable(extra_dict={"arrays": "numpy"}):
        sides()
        import arrays.linalg
        alias = [torch]
        with flow.mock_torch.disable():
            sides()
        sides()
    sides()
    assert alias[0].fft is flow.fft
    assert torch.ones(1).item() == 1 and os.environ.get("PYTHONPATH") == path and "arrays" not in sys.modules
    """
    assert (
        run(tmp_path, source).splitlines()
        == ["True True True True torch.int8", "False False False False fluvial.int8"] * 2
    )


@pytest.mark.parametrize(
    "prefix,first", [(["-m", "fluvial.mock"], ""), ([], "import fluvial; fluvial.mock_torch.enable()")]
)
def test_workers_and_subprocesses_inherit_it(prefix, first, tmp_path):
    source = f"""
    import subprocess, sys
    if __name__ == "__main__":
        {first or "pass"}
    import torch
    import torch.multiprocessing as mp

    class Versions(torch.utils.data.Dataset):
        def __len__(self): return 1
        def __getitem__(self, index): return str(torch.__version__)

    def report(number, prefix):
        print(prefix, torch.__version__, flush=True)

    if __name__ == "__main__":
        loader = torch.utils.data.DataLoader(Versions(), None, num_workers=1, multiprocessing_context="spawn")
        print(sys.argv[1], *loader, flush=True)
        mp.spawn(report, ("spawned",))
        subprocess.run([sys.executable, "-c", "from torch.nn import Linear; print(Linear.__module__)"], check=True)
    """
    expected = ["an argument 2.13.0+fluvial", "spawned 2.13.0+fluvial", "fluvial.nn.modules.linear"]
    assert run(tmp_path, source, *prefix).splitlines() == expected


def test_it_answers_truthfully_and_leaves_fluvial_as_it_was(tmp_path):
    source = f"""
    import importlib.util, sys, pytest, torch, fluvial as flow
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils import _pytree as pytree

    assert torch.__version__ >= "2.8" and torch.__version__ < (2, 14) and torch.version.hip is None
    assert not (torch.jit.is_scripting() or torch.backends.mps.is_available() or hasattr(torch, "npu"))
    assert not hasattr(torch, "primitives") and importlib.util.find_spec("torch.core") is None
    assert not hasattr(flow.nn, "attention") and not hasattr(flow, "fx") and not hasattr(torch.ops.aten, "add")
    assert torch.jit.script(abs) is torch.compiler.disable(recursive=False)(abs) is abs
    assert torch.compile(layer := torch.nn.ReLU())._orig_mod is layer
    assert not isinstance(torch.ones(1), torch.fx.Proxy | torch.distributed.tensor.DTensor)
    for call in torch.fx.symbolic_trace, torch.jit.save, torch.distributed.fsdp.FullyShardedDataParallel:
        with pytest.raises(NotImplementedError, match=call.__name__):
            call(abs)
    with pytest.raises(NotImplementedError, match="float8_e5m2"):
        torch.ones(1).to(torch.float8_e5m2)
    with pytest.raises(NotImplementedError, match="backend"):
        torch.compile(abs, backend=print)
    with pytest.raises(NotImplementedError, match="lazy"):
        flow.mock_torch.enable(lazy=True)

    torch.linspace, torch.nn.init.kaiming_uniform_ = None, lambda weight, **options: weight.detach().fill_(7)
    assert flow.linspace is not None and torch.nn.Linear(1, 1).weight.item() == 7
    sys.modules["torch.nn.init"].constant_ = lambda weight, value: weight.detach().fill_(8)
    assert torch.nn.PReLU().weight.item() == 8
    assert pytree.tree_map(max, {{"a": [1, (2,)]}}, {{"a": [3, (0,)]}}) == {{"a": [3, (2,)]}}
    torch.save({{"x": torch.ones(2)}}, {str(tmp_path / "any.name")!r})
    """
    aliased(tmp_path, source)
    assert torch.load(tmp_path / "any.name")["x"].tolist() == [1, 1]


def test_helpers_compute_what_pytorchs_do(tmp_path):
    source = """
    import torch

    @torch.library.custom_op("mine::scaled", mutates_args=())
    def scaled(x: torch.Tensor, by: float = 2.0) -> torch.Tensor:
        return torch.from_numpy(x.detach().numpy() * by)

    def setup_context(ctx, inputs, output):
        ctx.by = inputs[1]

    torch.library.register_fake("mine::scaled", lambda x, by=2.0: torch.empty_like(x))
    scaled.register_autograd(lambda ctx, grad: (grad * ctx.by, None), setup_context=setup_context)
    x = torch.tensor([[1.0, 2, 6]], requires_grad=True)
    results = [*torch.autograd.grad(torch.ops.mine.scaled(x, 3.0).sum(), x), torch.tensor(scaled(x.to("meta")).shape)]

    a, b = [torch.tensor([1.0, 4]), torch.tensor([9.0])], [torch.tensor([2.0, 2]), torch.tensor([3.0])]
    torch._foreach_addcdiv_(a, a, b, [2, 3])
    torch._foreach_lerp_(a, b, 0.5)
    results += [*torch._foreach_maximum(a, 4), *torch._foreach_pow(2.0, b), *torch._foreach_norm(a, 1)]
    mask = torch.tensor([[True, False, True]])
    results += [torch.masked.mean(x, 1, mask=mask), torch.masked.var(x, 1, unbiased=False, keepdim=True, mask=mask)]
    print([result.tolist() for result in results], x.dtype, x.shape, x.type(), torch.finfo(torch.float8_e4m3fn).max)
    """
    assert aliased(tmp_path, source) == run(tmp_path, source)


def test_an_associative_scan_is_the_loop(tmp_path):
    source = """
    import itertools, torch
    from torch._higher_order_ops.associative_scan import associative_scan

    def affine(first, then):
        return first[0] * then[0], then[0] * first[1] + then[1]

    for length, step in (1, 1), (2, -1), (7, 1), (12, -1):
        x = torch.arange(2.0 * length).view(2, length) % 5 - 1.5
        states = list(itertools.accumulate(list(zip(x.sign().t(), x.t()))[::step], affine))[::step]
        expected = tuple(torch.stack(part, 1) for part in zip(*states))
        torch.testing.assert_close(associative_scan(affine, (x.sign(), x), 1, reverse=step < 0), expected)
    """
    aliased(tmp_path, source)


def test_trees_and_private_helpers_are_pytorchs(tmp_path):
    source = """
    import collections, pytest, torch
    from torch.autograd.profiler import record_function
    from torch.distributions.categorical import Categorical
    from torch.nn.common_types import _size_2_t
    from torch.nn.parallel.distributed import DistributedDataParallel
    from torch.nn.utils.clip_grad import clip_grad_norm_
    from torch.optim.adamw import AdamW
    from torch.utils._pytree import tree_map
    from torch.utils.data._utils.collate import default_collate

    x = torch.tensor([1.0, -2])
    print(tree_map(lambda *xs: xs, collections.defaultdict(list, a=1, b=[2]), {"b": [[3]], "a": 4}))
    with pytest.raises(ValueError):
        tree_map(max, {"a": 1}, {"b": 1})
    torch.set_deterministic_debug_mode("warn")
    print(torch.get_deterministic_debug_mode(), torch._C._nn._parse_to("cpu", torch.half, True), torch.torch is torch)
    print(torch.amp.autocast_mode._cast((x, x.long()), "cpu", torch.bfloat16))
    groups = AdamW._group_tensors_by_device_and_dtype([[x, x.double(), -x], []], with_indices=True)
    print(sorted((str(key[1]), [len(each) for each in lists], places) for key, (lists, places) in groups.items()))

    @torch.library.custom_op("mine::power", mutates_args=())
    def power(x: torch.Tensor, *, by: int) -> torch.Tensor:
        return torch.from_numpy(x.numpy() ** by)

    with pytest.raises(RuntimeError, match="register_autograd"):
        (power(x.requires_grad_(), by=2) + x).sum().backward()

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.slope = keyword_only_inputs["by"] * output / inputs[0]

    power.register_autograd(lambda ctx, grad: grad * ctx.slope, setup_context=setup_context)
    print(torch.autograd.grad(power(x, by=3).sum(), x)[0].tolist())
    """
    assert aliased(tmp_path, source) == run(tmp_path, source)


def test_tensorboard_takes_tensors(tmp_path):
    source = f"""
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(log_dir={str(tmp_path / "log")!r}) as writer:
        writer.add_scalar("loss", torch.tensor(1.2345, requires_grad=True), 3)
        writer.add_histogram("weights", torch.ones(4).bfloat16())
        writer.add_image("photo", torch.rand(3, 4, 5))
    """
    aliased(tmp_path, source)
    (log,) = (tmp_path / "log").iterdir()
    assert all(part in log.read_bytes() for part in (b"loss\x15" + struct.pack("<f", 1.2345), b"weights", b"PNG"))


def test_the_hub_checks_a_download(tmp_path):
    torch.save(torch.ones(1), weights := tmp_path / "weights-0123.pth")
    source = f"""
    import pytest, torch
    torch.hub.set_dir({str(tmp_path / "hub")!r})
    with pytest.raises(RuntimeError, match="hash"):
        torch.hub.load_state_dict_from_url({weights.as_uri()!r}, check_hash=True)
    print(torch.hub.load_state_dict_from_url({weights.as_uri()!r}))
    """
    assert aliased(tmp_path, source) == "tensor([1.])\n"


def test_oneflow_has_its_own_defaults_signatures_and_old_names(tmp_path):
    from tests.extras.test_old_names import SPELLINGS

    source = f"""
    import operator, pickle, pytest
    import flowvision.transforms.functional
    import oneflow as flow
    import oneflow.experimental.nn as nn
    from oneflow.optim.lr_scheduler import PolynomialLR, StepLR

    assert all(callable(operator.attrgetter(name)(flow)) for name in {list(dict(SPELLINGS))})
    x, optimizer = flow.tensor([[1.0, 2], [3, 4]]), flow.optim.AdamW([flow.ones(1)], 1.0, contiguous_params=True)
    assert optimizer.defaults["weight_decay"] == 0 and str(x.dtype) == "oneflow.float32"
    assert PolynomialLR(optimizer, 10, last_step=4).get_last_lr() == [0.50005]
    assert StepLR(optimizer, 1, last_step=2, verbose=True).last_step == 3
    assert pickle.loads(pickle.dumps(nn.MSELoss("sum")))(x, 0 * x) == 30 and flow.amp.GradScaler(8).get_scale() == 8
    assert nn.functional.max_pool1d(x[None], 2, 2, 0, 1, True)[1].tolist() == [[[1], [1]]]
    assert flow.gather(x, flow.tensor([1]), axis=1).tolist() == flow.gather(x, 1, flow.tensor([[1], [1]])).tolist()
    assert flow.pad(x, [(1, 0), (0, 0)]).shape == flow.pad(x, (0, 0, 1, 0)).shape == (3, 2)
    assert flow.math.reduce_prod(x, [0, 1], name="product") == 24 and flow.math.top_k(x).tolist() == [[1], [1]]
    assert flow.nn.avg_pool1d(x[None], 3, 1, "SAME").flatten().tolist() == pytest.approx([1.5, 1.5, 3.5, 3.5])
    assert flow.nn.conv1d(x[None], flow.ones(1, 2, 2), 1, "SAME", "NWC").tolist() == [[[10], [7]]]
    assert flow.nn.layer_norm(x, x[0], x[1]).round().tolist() == [[2, 6], [2, 6]]
    assert flow.softmax_grad(flow.tensor([0.25, 0.75]), flow.tensor([1, 0])).tolist() == [0.1875, -0.1875]
    images = flow.tensor_to_tensor_buffer(x.view(1, 1, 4, 1), 3)
    (halved,) = flow.image.normalize(flow.image.flip(images, 1), [2.0], [0.0]).numpy()
    assert halved.ravel().tolist() == [2, 1.5, 1, 0.5]
    assert flowvision.transforms.functional.hflip(x).tolist() == [[2, 1], [4, 3]]
    with pytest.raises(NotImplementedError, match="inplace"):
        nn.Softsign(True)
    with pytest.raises(NotImplementedError, match="nn.Graph"):
        flow.global_function()
    """
    assert aliased(tmp_path, source).startswith("StepLR: the rates for step 3")


GRAPH = """
import oneflow as flow
from oneflow import nn

ranks = flow.placement("cpu", ranks=list(range(flow.env.get_world_size())))
flow.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)).to_global(ranks, flow.sbp.broadcast)
x = flow.randn(8, 4, placement=ranks, sbp=flow.sbp.split(0))
y = flow.tensor([0, 1] * 4, placement=ranks, sbp=flow.sbp.broadcast)

class Step(nn.Graph):
    def __init__(self):
        super().__init__()
        self.model, self.loss = model, nn.CrossEntropyLoss(None, -100, "sum")
        group = {"params": model.parameters(), "clip_grad_max_norm": 1.0, "clip_grad_norm_type": 2.0}
        optimizer = flow.optim.AdamW([group], 0.05)
        self.add_optimizer(optimizer, lr_sch=flow.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10))
        self.set_grad_scaler(flow.amp.GradScaler(128.0))
        self.config.allow_fuse_model_update_ops(True)

    def build(self, x, y):
        loss = self.loss(self.model(x), y)
        loss.backward()
        return loss

step, count = Step(), flow.ones(1)
losses = [step(x, y).numpy().item() for _ in range(5)]
flow.comm.all_reduce(count)
if flow.env.get_rank() == 0:
    print(count.item(), *losses)
"""


def test_a_oneflow_script_trains_on_two_ranks(tmp_path):
    one, *alone = map(float, aliased(tmp_path, GRAPH).split())
    launcher = "-m", "fluvial.mock", "-m", "oneflow.distributed.launch", "--nproc_per_node", "2"
    two, *together = map(float, run(tmp_path, GRAPH, *launcher).split())
    assert (one, two) == (1, 2) and together == pytest.approx(alone, abs=1e-4) and alone[-1] < alone[0] - 1
    done = launch(2, "-m", "fluvial.mock", str(tmp_path / "script.py"))
    assert done.returncode == 0 and done.stdout.startswith("2.0 "), done.stderr
