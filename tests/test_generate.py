"""`examples/generate.py` and the GPT-2 loader, against `transformers` on PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, TopKLogitsWarper, TopPLogitsWarper

import fluvial as flow
from fluvial.models import load_gpt2, pretrained_file

MODEL, PROMPT, COUNT = "distilbert/distilgpt2", "Deep learning in pure Python is", 40
EXAMPLE = Path(__file__).parents[1] / "examples/generate.py"


def example(*args):
    return subprocess.run([sys.executable, EXAMPLE, *args], capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def reference():
    """The greedy tokens, the logits that chose each, and the text."""
    try:
        pretrained_file(MODEL, "model.safetensors")
    except FileNotFoundError as failure:
        pytest.skip(str(failure))
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), GPT2LMHeadModel.from_pretrained(MODEL)
    settings = {"max_new_tokens": COUNT, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    output = model.generate(**tokenizer(PROMPT, return_tensors="pt"), **settings)
    return output.sequences.tolist(), torch.cat(output.logits).numpy(), tokenizer.decode(output.sequences[0])


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_distilgpt2_gives_the_same_tokens_and_logits(reference, compiled):
    want_tokens, want_logits, _ = reference
    model, logits = load_gpt2(MODEL), []
    if compiled:
        model.forward = flow.compile(model.forward)
    model.register_forward_hook(lambda module, args, output: logits.append(output[0][:, -1]))
    assert model.generate(flow.tensor(want_tokens)[:, :-COUNT], COUNT, temperature=0).tolist() == want_tokens
    difference = np.abs(flow.cat(logits).numpy() - want_logits).max()
    print(f"largest difference in logits: {difference:.1e}")
    assert difference < 1e-3


def test_the_example_prints_the_same_text(reference):
    assert example(PROMPT, "--compile").stdout == reference[2] + "\n"


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=17, n_positions=9, n_embd=12, n_layer=2, n_head=3, initializer_range=0.5)
    GPT2LMHeadModel(config).save_pretrained(tmp_path)
    return tmp_path


def test_a_folder_loads(folder):
    tokens = [[3, 1, 16, 0], [2, 2, 5, 9]]
    want = GPT2LMHeadModel.from_pretrained(folder)(torch.tensor(tokens)).logits
    np.testing.assert_allclose(load_gpt2(folder)(flow.tensor(tokens))[0].tolist(), want.tolist(), atol=1e-4)


@pytest.mark.parametrize(("top_k", "top_p"), [(3, 1.0), (None, 0.7), (5, 0.8), (99, 1e-9)])
def test_tokens_are_drawn_with_the_chances_that_transformers_gives(folder, top_k, top_p):
    scores = GPT2LMHeadModel.from_pretrained(folder)(torch.tensor([[3, 1]])).logits[:, -1].detach() / 2
    chances = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 17)(None, scores)).softmax(-1)[0].numpy()
    flow.manual_seed(0)
    drawn = load_gpt2(folder).generate(flow.tensor([[3, 1]] * 4000), 1, temperature=2, top_k=top_k, top_p=top_p)
    shares = np.bincount(drawn[:, -1].numpy(), minlength=17) / 4000
    assert (shares > 0).tolist() == (chances > 0).tolist()
    np.testing.assert_allclose(shares, chances, atol=0.03)


@pytest.mark.parametrize(("setting", "complaint"), [({"activation_function": "relu"}, "relu"), ({"n_layer": 3}, "h.2")])
def test_a_model_that_differs_is_refused(folder, setting, complaint):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    with pytest.raises(ValueError, match=complaint):
        load_gpt2(folder)


def test_a_missing_file_is_a_one_line_error(tmp_path):
    done = example("--model", str(tmp_path))
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "tokenizer.json" in done.stderr
