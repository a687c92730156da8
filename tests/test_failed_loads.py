"""A `load_state_dict` that raises has changed nothing, wherever it failed."""

import copy
import shutil

import numpy as np
import pytest

import fluvial as flow
from fluvial import nn
from fluvial.optim import lr_scheduler
from tests import stored


def fail(*arguments):
    raise ZeroDivisionError


class Counting(nn.Linear):
    count = 1

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]
        1 / self.count


class Overriding(nn.Linear):
    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.bias.data = flow.zeros(5)
        fail()


def hooked(register, hook):
    getattr(layer := nn.Linear(2, 2), register)(hook)
    return layer


def expanded():
    (layer := nn.Linear(2, 2)).register_buffer("ones", flow.ones(1).expand(2))
    return layer


def read_only():
    (layer := nn.Linear(2, 2)).register_buffer("ones", flow.from_numpy(np.frombuffer(bytes(8), "f")))
    return layer


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    "last,change",
    [
        (lambda: Counting(2, 2), {"3._extra_state": {"count": 0}}),
        (lambda: Counting(2, 2), {"3._extra_state": {"count": 5}, "other": flow.ones(1)}),
        (lambda: Overriding(2, 2), {}),
        (lambda: hooked("register_load_state_dict_pre_hook", fail), {}),
        (lambda: hooked("register_load_state_dict_post_hook", fail), {}),
        (lambda: hooked("register_load_state_dict_post_hook", lambda *_: None), {"other": flow.ones(1)}),
    ],
    ids=["extra state", "extra state and key", "override", "pre-hook", "post-hook", "post-hook and key"],
)
def test_a_model_with_code_of_its_own(last, change, assign):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.LazyLinear(2), last())
    before, parameters = repr(copy.deepcopy(model.state_dict())), list(model.parameters())
    new = {key: x + 1 for key, x in model.state_dict().items() if key[0] != "2" and isinstance(x, flow.Tensor)}
    with pytest.raises((RuntimeError, ZeroDivisionError)):
        model.load_state_dict(new | {"2.weight": flow.ones(2, 3), "2.bias": flow.ones(2)} | change, assign=assign)
    assert repr(model.state_dict()) == before and list(map(id, model.parameters())) == list(map(id, parameters))
    model(flow.ones(3, 2)).sum().backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in parameters)


def test_a_frozen_dict_among_the_attributes():
    layer = hooked("register_load_state_dict_post_hook", fail)
    layer.config = type("Frozen", (dict,), {"update": fail})(width=2)
    with pytest.raises(ZeroDivisionError):
        layer.load_state_dict(layer.state_dict())
    assert layer.config == {"width": 2}


@pytest.mark.parametrize("make,complaint", [(expanded, "elements of ones share"), (read_only, "ones is in read-only")])
def test_a_tensor_that_cannot_be_written(make, complaint):
    before = repr((layer := make()).state_dict())
    with pytest.raises(RuntimeError, match=complaint):
        layer.load_state_dict({key: x + 1 for key, x in layer.state_dict().items()})
    assert repr(layer.state_dict()) == before


def test_a_pre_hook_sees_what_is_loaded_and_its_writes_are_undone():
    last = hooked("register_load_state_dict_pre_hook", lambda layer, *_: layer.bias.data.copy_(first.bias))
    model = nn.Sequential(first := nn.Linear(2, 2), last)
    before = repr(model.state_dict())
    with pytest.raises(RuntimeError, match="Missing"):
        model.load_state_dict({"0.bias": flow.ones(2)})
    assert repr(model.state_dict()) == before
    model.load_state_dict({"0.bias": flow.ones(2)}, strict=False)
    assert last.bias.tolist() == [1, 1]


def stepped(steps, lr=0.1):
    optimizer = flow.optim.Adam([x := flow.ones(2, requires_grad=True)], lr)
    for _ in range(steps):
        x.sum().backward()
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: flow.extras.optim.CombinedOptimizer([x])])
def test_an_optimizer_whose_hook_fails(wrap):
    optimizer = wrap(stepped(1))
    before, group = repr(optimizer.state_dict()), optimizer.param_groups[0]
    optimizer.register_load_state_dict_post_hook(fail)
    with pytest.raises(ZeroDivisionError):
        optimizer.load_state_dict(wrap(stepped(2, 0.5)).state_dict())
    assert repr(optimizer.state_dict()) == before and optimizer.param_groups[0] is group


class Factor:
    def __init__(self, value):
        self.value = value

    def __call__(self, step):
        return self.value


def test_a_scheduler_whose_last_part_does_not_fit():
    def schedule(steps):
        optimizer = stepped(1)
        inner = lr_scheduler.LambdaLR(optimizer, Factor(steps)), lr_scheduler.StepLR(optimizer, steps)
        made = lr_scheduler.ChainedScheduler(
            [lr_scheduler.ChainedScheduler(inner), lr_scheduler.LambdaLR(optimizer, abs)]
        )
        for _ in range(steps):
            made.step()
        return made

    own, saved = schedule(1), schedule(3).state_dict()
    before = repr(own.state_dict())
    del saved["_schedulers"][-1]["lr_lambdas"]
    with pytest.raises(KeyError):
        own.load_state_dict(saved)
    assert repr(own.state_dict()) == before


@pytest.mark.parametrize(
    "spoil,complaint",
    [
        (lambda state: state["model"].pop("bias"), "Missing key"),
        (lambda state: state["optimizer"]["state"][1].update(exp_avg=flow.ones(7)), "exp_avg"),
        (lambda state: state["settings"]["groups"].reverse(), "another way"),
        (lambda state: state.pop("step"), "damaged.*'step'"),
        (lambda state: state.update(version=2), "version 2.*Upgrade"),
    ],
)
def test_a_resume(spoil, complaint, tmp_path):
    trainer = stored.trainer(shutil.copytree(stored.RUN, tmp_path / "run"))
    spoil(state := flow.load(stored.RUN / "final"))
    flow.parallel.save(state, tmp_path / "run/final")
    before = repr([trainer.model.state_dict(), trainer.optimizer.state_dict(), trainer.step])
    with pytest.raises((RuntimeError, ValueError), match=f"run/final.*{complaint}"):
        trainer.resume()
    assert repr([trainer.model.state_dict(), trainer.optimizer.state_dict(), trainer.step]) == before


@pytest.mark.parametrize("name", ["", "../outside", "{}/outside", "link", "finak"])
def test_the_latest_checkpoint_is_inside_the_run(name, tmp_path):
    run = shutil.copytree(stored.RUN, tmp_path / "run")
    (run / "link").symlink_to(shutil.copytree(run / "final", tmp_path / "outside"))
    (run / "last_checkpoint").write_text(name.format(tmp_path))
    with pytest.raises((RuntimeError, ValueError), match="run/last_checkpoint names|run/link.* leads out"):
        stored.trainer(run).resume()
