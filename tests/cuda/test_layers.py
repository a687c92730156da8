"""What a program meets when it moves to the GPU: checkpoints, arguments that stay on the CPU, and autocast."""

import pytest

import fluvial as flow
import fluvial.nn.functional as F
from fluvial import cli, nn
from fluvial.backends.cuda import runtime
from tests.cuda.checks import same_on_both


@pytest.mark.parametrize("is_global", [False, True])
@same_on_both
def test_weights_load_from_any_device(device, is_global):
    source, model, back = nn.BatchNorm1d(2), nn.BatchNorm1d(2).to(device), nn.BatchNorm1d(2)
    nn.init.normal_(source.weight)
    if is_global:
        model.to_global(flow.placement(device, [0]), flow.sbp.broadcast)
    model.load_state_dict(source.state_dict())
    back.load_state_dict(model.state_dict())
    assert back.weight.is_cpu and flow.equal(back.weight, source.weight)
    return (model.weight.to_local() if is_global else model.weight).detach()


@pytest.mark.parametrize("kind", ["Adam", "Adafactor", "LBFGS"])
@same_on_both
def test_an_optimizer_resumes_from_the_cpu(device, kind):
    def stepped(weight, state=None):
        def closure():
            optimizer.zero_grad()
            (loss := weight.pow(4).sum()).backward()
            return loss

        optimizer = getattr(flow.optim, kind)([weight], 0.1, **({"max_iter": 3} if kind == "LBFGS" else {}))
        if state:
            optimizer.load_state_dict(state)
        optimizer.step(closure)
        return weight.detach(), optimizer.state_dict()

    weight, state = stepped(flow.randn(2, 3, requires_grad=True))
    return stepped(nn.Parameter(weight.to(device)), state)[0]


def test_the_trainer_resumes(tmp_path, capsys):
    (text := tmp_path / "text.txt").write_text("the river carried " * 20)
    task = f"{{name: LanguageModelling, text: {text}, layers: 1, heads: 2, width: 4, context: 4}}"
    (config := tmp_path / "run.yaml").write_text(f"task: {task}\nbatch_size: 2\nlog_period: 1\ndevice: cuda")
    command = ["train", str(config), f"output={tmp_path / 'run'}"]
    assert cli.main([*command, "steps=1"]) == 0
    capsys.readouterr()
    assert cli.main([*command, "steps=2", "--resume"]) == 0
    printed = capsys.readouterr().out
    assert "step 2" in printed and "step 1" not in printed


@pytest.mark.parametrize("shape", [(), (2,)])
@same_on_both
def test_the_tangent_of_a_scalar_on_the_cpu(device, shape):
    x, scalar = flow.randn(shape, device=device), (flow.tensor(2.0),)
    functions = flow.add, flow.sub, flow.mul, lambda x, y: x.clone().fill_(y)
    return [flow.func.jvp(lambda y, f=f: f(x, y), scalar, scalar) for f in functions]


@pytest.mark.parametrize("targets", [[1, 2], [[1, 2]]])
@same_on_both
def test_ctc_takes_labels_and_lengths_from_the_cpu(device, targets):
    scores = flow.randn(4, 1, 3, device=device).log_softmax(-1)
    return F.ctc_loss(scores, flow.tensor(targets), flow.tensor([4]), flow.tensor([2]))


def test_autocast_does_not_widen_ops_that_only_contain_a_sum():
    x = flow.full((2,), 2.0, dtype=flow.bfloat16, device="cuda")
    with flow.autocast("cuda", flow.bfloat16):
        results = flow.einsum("i->", x), x.nansum(), x.mvlgamma(2), flow.vander(x), x.mean(), x.var()
        assert x.sum().dtype is flow.float32
    assert {result.dtype for result in results} == {flow.bfloat16}


def test_a_side_stream_returns_to_the_one_that_was_chosen():
    with flow.cuda.Stream() as chosen:
        with runtime.side_stream():
            assert flow.cuda.current_stream() != chosen
        assert flow.cuda.current_stream() == chosen


@same_on_both
def test_a_scalar_is_assigned_at_indices(device):
    x, rows = flow.zeros(3, 3, device=device), flow.tensor([0, 2], device=device)
    scalar = flow.tensor(3.0, requires_grad=True)
    x[rows] = 1
    x[[0, 1], [1, 2]] = 2.5
    x.index_put_((rows,), flow.tensor(4.0), accumulate=True)
    x[:, rows[:1]] = scalar
    x.sum().backward()
    assert scalar.grad.is_cpu and scalar.grad == 3
    return x.detach(), flow.vmap(lambda row, at: row.index_put((at,), scalar.detach()))(x.detach()[:2], rows[:, None])


@same_on_both
def test_a_sharded_checkpoint_loads_onto_its_placement(device, tmp_path):
    x = flow.randn(2, 2, placement=flow.placement(device, [0]), sbp=flow.sbp.split(0))
    flow.parallel.save({"x": x}, tmp_path / device)
    return flow.parallel.load(tmp_path / device, like={"x": x})["x"].to_local()


@same_on_both
def test_clipping_gradients_on_both_devices(device):
    weights = [flow.ones(2, device=where, requires_grad=True) for where in (device, "cpu")]
    for weight in weights:
        weight.grad = flow.randn_like(weight)
    return nn.utils.clip_grad_norm_(weights, 0.1), [weight.grad.to(device) for weight in weights]
