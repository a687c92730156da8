"""The trainer and `fluvial train`."""

import json
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import fluvial as flow
from fluvial import cli
from fluvial.trainer import Hook, Trainer, get_default_optimizer_params, load_config
from tests.distributed.launching import launch
from tests.ops.checks import RUNS_EVERYTHING, SEED

CONFIG = """
task: {name: LanguageModelling, layers: 2, heads: 2, width: 64, context: 8}
steps: 6
batch_size: 8
accumulation_steps: 2
log_period: 1
optimizer:
  lr: 1e-2
  overrides: {blocks.0: {lr: 1e-3}}
schedule: {warmup_steps: 2}
checkpoints: {period: 2, keep: 1}
evaluation: {period: 3}
"""
# Dies in the second periodic save, once the shards are written and before the index is.
KILLED = """
import os, signal, sys
from fluvial import cli
replace = os.replace
def fatal(source, target, **options):
    if "step_0000004" in str(target) and "index" in str(target):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target, **options)
os.replace = fatal
cli.main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    (folder / "text.txt").write_text("the river carried the silt down to the sea. " * 30)
    (folder / "run.yaml").write_text(CONFIG.replace("layers:", f"text: {folder / 'text.txt'}, layers:"))
    return str(folder / "run.yaml")


def logged(output, name="loss"):
    rows = map(json.loads, (output / "metrics.json").read_text().splitlines())
    return {row["step"]: row[name] for row in rows if name in row}


def assert_losses(output, expected, tolerance):
    assert list(logged(output)) == list(logged(expected))
    np.testing.assert_allclose(list(logged(output).values()), list(logged(expected).values()), rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    assert cli.main(["train", config, f"output={output}"]) == 0
    return output


def test_a_run_leaves_logs_and_checkpoints(config, unbroken, capsys):
    assert logged(unbroken)[6] < logged(unbroken)[1] - 1 and list(logged(unbroken, "eval/loss")) == [3, 6]
    assert list(logged(unbroken, "lr").values())[::5] == pytest.approx([5e-3, 1e-3])
    names = {"best", "final", "last_checkpoint", "metrics.json", "step_0000004", "tensorboard"}
    assert {path.name for path in unbroken.iterdir()} == names
    assert cli.main(["train", config, "--eval-only", f"output={unbroken}"]) == 0
    assert json.loads(capsys.readouterr().out) == {"step": 6, "loss": logged(unbroken, "eval/loss")[6]}
    assert cli.main(["train", config, f"output={unbroken}"]) == 1 and "Resume" in capsys.readouterr().err


LAYOUTS = [(1, "seed=0"), (2, "parallel.zero_stage=3"), (2, "parallel.pipeline=2 workers=1"), (3, "seed=0")]


@pytest.mark.parametrize("ranks,layout", LAYOUTS if RUNS_EVERYTHING else random.Random(SEED).sample(LAYOUTS, 2))
def test_a_run_killed_in_a_save_resumes_to_the_same_losses(ranks, layout, config, unbroken, tmp_path):
    arguments = "train", config, f"output={tmp_path}"
    assert subprocess.run([sys.executable, "-c", KILLED, *arguments], capture_output=True).returncode == -signal.SIGKILL
    assert list(logged(tmp_path)) == [1, 2, 3, 4]
    done = launch(ranks, "-m", "fluvial.cli", *arguments, *layout.split(), "--resume")
    assert done.returncode == 0, done.stderr
    assert_losses(tmp_path, unbroken, 0 if ranks == 1 else 1e-4)


@pytest.mark.parametrize(
    "settings,tolerance",
    [
        (["compile=true"], 1e-4),
        (["workers=2"], 0),
        (["activation_checkpointing=true"], 1e-6),
        (["compile=true", "activation_checkpointing=true", "amp=bfloat16"], 0.05),
        (["amp=float16"], 0.05),
    ],
    ids=str,
)
def test_other_modes_follow_the_same_losses(settings, tolerance, config, unbroken, tmp_path):
    Trainer(load_config(config, [f"output={tmp_path}", *settings])).train()
    assert_losses(tmp_path, unbroken, tolerance)


def test_hooks_add_metrics_and_end_even_after_a_failure(config, tmp_path):
    class Failing(Hook):
        ended = False

        def after_step(self, trainer):
            trainer.metrics["inverse"] = 1 / (2 - trainer.step)

        def after_train(self, trainer):
            self.ended = True

    with pytest.raises(ZeroDivisionError):
        Trainer(load_config(config, [f"output={tmp_path}"]), hooks=[hook := Failing()]).train()
    assert hook.ended and logged(tmp_path, "inverse") == {1: 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_saved_on_windows_reads_correctly(encoding, tmp_path):
    text = "# réglages\noutput: C:\\runs\\été\noptimizer:\n  lr: 1e-4\n  overrides: {bias: {lr: 3E-5}}\n"
    (tmp_path / "run.yaml").write_text(text, encoding, newline="\r\n")
    config = load_config(tmp_path / "run.yaml")
    assert (config.output, config.optimizer.lr) == ("C:\\runs\\été", 1e-4)
    assert config.optimizer.overrides == {"bias": {"lr": 3e-5}}


@pytest.mark.parametrize("line", ["\tlr: 1", "  lr:\xa01\n  name: SGD", "```"])
def test_invalid_yaml_is_one_line_with_its_place(line, tmp_path):
    (tmp_path / "run.yaml").write_text(f"optimizer:\n{line}\n", "utf-8")
    with pytest.raises(ValueError, match=r"^in .*run.yaml, the YAML is invalid at line [23]: .* plain spaces.$"):
        load_config(tmp_path / "run.yaml")


@pytest.mark.parametrize(
    "override,message",
    [
        ("optimiser.lr=1", "Did you mean `optimizer`?"),
        ("schedule.warmup_step=1", "Did you mean `schedule.warmup_steps`?"),
        ("task.widht=8", "Did you mean `task.width`?"),
        ("task.name=LanguageModeling", "Did you mean `LanguageModelling`?"),
        ("optimizer.options.beta=1", "Did you mean `optimizer.options.betas`?"),
        ("optimizer.overrides.head.lr=1", "match no parameter"),
        ("steps=many", "`steps`"),
        ("amp=int8", "`amp` must be one of"),
        ("batch_size=7", "must divide"),
        ("parallel.tensor=2", "number of ranks"),
        ("steps", "such as"),
        ("task.width=big", "`task.width` must be int or None"),
        ("evaluation.metric=los", "Did you mean `loss`?"),
        ("optimizer.options.weight_decay=0.1", "Set `optimizer.weight_decay`"),
        ("optimizer.options.betas=3", "'betas': 3"),
        ("optimizer.overrides.blocks.lr=fast", "'lr': 'fast'"),
        ("optimizer.clip_grad_max_norm=0", "write null"),
        ("optimizer.weight_decay=-1", "at least 0"),
    ],
)
def test_a_mistake_is_one_line_with_the_way_out(override, message, config, capsys):
    assert cli.main(["train", config, override]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_task_may_come_from_a_file(tmp_path):
    (tmp_path / "line.py").write_text(
        "import fluvial as flow\n"
        "class Line(flow.trainer.Task):\n"
        "    def __init__(self, slope): self.slope, self.train_set = slope, flow.randn(5, 1)\n"
        "    def model(self, plan): return flow.nn.Linear(1, 1)\n"
        "    def loss(self, model, x): return {'fit': (model(x) - self.slope * x).square().mean()}\n"
    )
    task = {"name": f"{tmp_path / 'line.py'}:Line", "slope": 3}
    config = flow.trainer.Config(task, str(tmp_path), steps=200)
    config.optimizer.lr = 0.1
    (trainer := Trainer(config)).train()
    assert trainer.model.weight.item() == pytest.approx(3, abs=0.05) and logged(tmp_path, "fit") == logged(tmp_path)


@pytest.mark.parametrize(
    "change,message",
    [
        ("optimizer.name=Adagrad", "trained by AdamW"),
        ("task.width=32", "size mismatch"),
        ("optimizer.overrides.mlp.lr=0.5", "does not fit this config"),
        ("steps=3", "at step 6 already"),
    ],
)
def test_a_resume_that_does_not_fit_is_refused(change, message, config, unbroken, capsys):
    assert cli.main(["train", config, "--resume", f"output={unbroken}", change]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_damaged_checkpoint_is_one_line_that_names_it(config, unbroken, tmp_path, capsys):
    (shard,) = shutil.copytree(unbroken, tmp_path / "run").glob("final/*/rank-0.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1])
    assert cli.main(["train", config, "--resume", f"output={tmp_path / 'run'}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{shard}' is damaged" in line


def test_another_measure_of_best_forgets_the_old_score(config, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    settings = f"output={tmp_path / 'run'}", "steps=7", "evaluation.best_is=max"
    assert cli.main(["train", config, "--resume", *settings]) == 0
    assert flow.load(tmp_path / "run/best")["step"] == 7


OWN_TASK = """
import fluvial as flow
from neighbour_of_own_task import SAMPLES

class Own(flow.trainer.Task):
    train_set = eval_set = SAMPLES
    def model(self, plan): return flow.nn.Linear(1, 1)
    def loss(self, model, x): return {"fit": model(x).square()} | ({"rare": 0 * model(x) + 1} if x.item() else {})
    def evaluate(self, model, batches): return {"accuracy": flow.tensor(0.5)}
"""


@pytest.fixture
def own_task(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour_of_own_task.py").write_text("import fluvial\nSAMPLES = fluvial.tensor([[0.0], [1.0]])")
    (tmp_path / "own.py").write_text(OWN_TASK)
    (tmp_path / "run.yaml").write_text(
        f"task: {{name: '{tmp_path}/own.py:Own'}}\noutput: {tmp_path}\nsteps: 4\nbatch_size: 2\n"
        "accumulation_steps: 2\nevaluation: {period: 2}"
    )
    return str(tmp_path / "run.yaml")


def test_a_misnamed_metric_of_a_users_task_loses_no_work(own_task, tmp_path):
    with pytest.raises(ValueError, match="There are accuracy"):
        Trainer(load_config(own_task)).train()
    trainer = Trainer(load_config(own_task, ["evaluation.metric=accuracy"]))
    assert trainer.resume() and trainer.step == 2
    trainer.train()
    assert logged(tmp_path, "eval/accuracy") == logged(tmp_path, "rare") == {2: 0.5, 4: 0.5}


def test_a_model_that_ignores_the_plan_is_refused(own_task):
    done = launch(2, "-m", "fluvial.cli", "train", own_task)
    assert done.returncode and "does not follow its plan" in done.stderr


def test_groups_spare_norms_and_biases_and_match_whole_names():
    model = flow.nn.ModuleDict({"a": flow.nn.Linear(1, 1), "ab": flow.nn.Linear(1, 1), "norm": flow.nn.LayerNorm(1)})
    model.ab.bias.requires_grad_(False)
    groups = get_default_optimizer_params(model, 1, 0.1, 0, 0, 5, 2, {"a": {"lr": 2}})
    names = {parameter: name for name, parameter in model.named_parameters()}
    assert [([names[x] for x in group["params"]], group["lr"], group["weight_decay"]) for group in groups] == [
        (["a.weight"], 2, 0.1),
        (["a.bias"], 2, 0),
        (["ab.weight"], 1, 0.1),
        (["norm.weight", "norm.bias"], 1, 0),
    ]
    assert {(group["clip_grad_max_norm"], group["clip_grad_norm_type"]) for group in groups} == {(5, 2)}
