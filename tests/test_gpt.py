"""The GPT model, and the demo that trains it."""

import re

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import cli
from fluvial.models import GPT, GPTConfig
from fluvial.trainer import demo
from tests.distributed.launching import launch

CONFIG = GPTConfig(vocab_size=11, context=8, layers=2, heads=2, width=8)
TOKENS = np.random.default_rng(0).integers(11, size=(3, 8))
PROSE = (
    "« Où est le café ? » demanda-t-elle, et le garçon lui montra la façade, de l’autre côté de la rue.\n"
    "La crème brûlée coûtait 3 € — plus qu’elle n’espérait payer, par un après-midi de pluie à Orléans.\n"
) * 6


@pytest.fixture
def model():
    model = GPT(CONFIG).eval()
    for parameter in model.parameters():
        flow.nn.init.normal_(parameter, std=0.5)
    return model


def reference_logits(weights, tokens):
    F = torch.nn.functional

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(x, name):
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = weights["token_embedding.weight"][tokens] + weights["position_embedding.weight"]
    for block in (f"blocks.{layer}" for layer in range(CONFIG.layers)):
        fused = linear(norm(x, f"{block}.attention_norm"), f"{block}.attention.qkv")
        q, k, v = fused.unflatten(2, (CONFIG.heads, 3, -1)).permute(3, 0, 2, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(attended.transpose(1, 2).flatten(2), f"{block}.attention.out")
        hidden = F.gelu(linear(norm(x, f"{block}.mlp_norm"), f"{block}.mlp.up"), approximate="tanh")
        x = x + linear(hidden, f"{block}.mlp.down")
    return norm(x, "final_norm") @ weights["token_embedding.weight"].T


def test_loss_and_gradients_match_pytorch(model):
    weights = {name: torch.tensor(p.numpy(force=True), requires_grad=True) for name, p in model.named_parameters()}
    targets = np.roll(TOKENS, 1)
    logits = reference_logits(weights, torch.tensor(TOKENS))
    expected = torch.nn.functional.cross_entropy(logits.transpose(1, 2), torch.tensor(targets))
    loss = model.loss(flow.tensor(TOKENS), flow.tensor(targets))
    expected.backward()
    loss.backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(parameter.grad.numpy(), weights[name].grad.numpy(), atol=1e-5, err_msg=name)


def test_the_cache_changes_no_logits(model):
    tokens, cache, parts = flow.tensor(TOKENS), None, []
    for part in tokens.split([3, 1, 4], 1):
        logits, cache = model(part, cache)
        parts.append(logits)
    np.testing.assert_allclose(flow.cat(parts, 1).numpy(force=True), model(tokens)[0].numpy(force=True), atol=1e-5)
    with pytest.raises(ValueError, match="8 cached"):
        model(tokens[:, :1], cache)


def test_greedy_generation_takes_the_likeliest_token_and_outlasts_the_context(model):
    tokens = model.generate(flow.tensor(TOKENS[:, :3]), 20, temperature=0)
    assert tokens.shape == (3, 23)
    assert tokens[:, 3:9].tolist() == model(tokens[:, :8])[0].argmax(-1)[:, 2:].tolist()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_text_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / "text").write_text(PROSE, encoding, newline=newline)
    assert demo.training_text(str(path)) == PROSE


@pytest.mark.parametrize(
    "contents,complaint",
    [(None, "cannot read"), (b"", "too short"), (b"Hello", "too short"), (np.random.default_rng(0).bytes(999), "text")],
    ids=["missing", "empty", "short", "binary"],
)
def test_a_bad_file_gets_one_line(tmp_path, capsys, contents, complaint):
    if contents is not None:
        (tmp_path / "file").write_bytes(contents)
    assert cli.main(["demo", "--text", str(tmp_path / "file")]) == 1
    output, errors = capsys.readouterr()
    assert not output and len(errors.splitlines()) == 1 and complaint in errors


def test_a_bad_file_gets_one_line_under_the_launcher():
    done = launch(2, "examples/train_gpt.py", "--parallel", "data", "--text", "no such file")
    assert done.returncode == 1 and not done.stdout
    error, verdict = done.stderr.splitlines()
    assert error == "error: cannot read no such file: No such file or directory." and verdict.startswith("launch:")


def test_the_demo_prints_the_same_losses_once_under_the_launcher(capsys):
    def losses(output):
        return [float(loss) for loss in re.findall(r"^(?:step \d+|validation) loss (\S+)$", output, re.MULTILINE)]

    arguments = ["--steps", "20", "--print-losses"]
    assert cli.main(["demo", *arguments]) == 0
    expected = losses(capsys.readouterr().out)
    assert len(expected) == 21 and expected[-1] < expected[0] - 0.5
    done = launch(2, "examples/train_gpt.py", *arguments, "--parallel", "tensor")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(losses(done.stdout), expected, rtol=0, atol=1e-4)
