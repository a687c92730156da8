"""Programs written for PyTorch alone. Each gives named results, which must be the same on fluvial.

usage: programs.py FOLDER OUTPUT NAME...

Both sides read the same FOLDER, where the first to run leaves any random weights. Only the programs whose names start
with "pretrained" download anything.
"""

import pickle
import sys
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from PIL import Image

PROGRAMS = {}
TEXTS = ["The river carried the silt down to the sea, and", "Deep learning is"]
SMALL = {
    "vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
    "initializer_range": 0.2,
}  # fmt: skip


def program(function):
    return PROGRAMS.setdefault(function.__name__, function)


def noise(*shape):
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))


def tokens(*shape):
    return torch.from_numpy(np.random.default_rng(0).integers(3, 99, shape))


def photo():
    blotches = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    return Image.fromarray(blotches).resize((150, 110), Image.Resampling.BICUBIC)


def random_model(kind, config, name):
    if not (FOLDER / name).exists():
        kind(config).save_pretrained(FOLDER / name)
    return kind.from_pretrained(FOLDER / name)


def generated(model, inputs, count=8):
    settings = {"max_new_tokens": count, "min_new_tokens": count}
    sampled = model.generate(**inputs, **settings, do_sample=True, top_k=20, top_p=0.9, temperature=0.8)
    return {
        "greedy": model.generate(**inputs, **settings, do_sample=False),
        "beams": model.generate(**inputs, **settings, do_sample=False, num_beams=3, no_repeat_ngram_size=2),
        "sampled": list(sampled.shape),
    }


def small_gpt2():
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = tf.GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=2, **rates)
    return random_model(tf.GPT2LMHeadModel, config, "gpt2")


def losses_of_a_loop(model, batches):
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), lr=1e-4), []
    schedule = tf.get_linear_schedule_with_warmup(optimizer, 2, 10)
    for batch in batches:
        (loss := model(batch, labels=batch).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step(), schedule.step(), optimizer.zero_grad(), losses.append(loss.item())
    return losses


def losses_of_the_trainer(make_model, rows):
    """It stops after 5 steps, and resumes from its checkpoint. A shuffle would differ between the two libraries."""

    class Stopping(tf.TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            control.should_training_stop = True

    samples = [{"input_ids": row, "labels": row} for row in rows]
    settings = {"max_steps": 10, "save_steps": 5, "logging_steps": 1, "per_device_train_batch_size": 2}
    settings |= {"train_sampling_strategy": "sequential", "learning_rate": 1e-4, "disable_tqdm": True}
    for resumes in None, True:
        arguments = tf.TrainingArguments(OUTPUT.with_suffix(".trainer"), **settings)
        trainer = tf.Trainer(make_model(), arguments, train_dataset=samples, callbacks=[Stopping])
        trainer.train(resume_from_checkpoint=resumes)
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    assert len(losses) == 10
    return [*losses, trainer.evaluate(samples[:4])["eval_loss"]]


@program
def gpt2():
    model, mask = small_gpt2(), torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]])
    model.save_pretrained(OUTPUT.with_suffix(".saved"))
    inputs = {"input_ids": tokens(2, 6), "attention_mask": mask}
    return {"logits": model(**inputs).logits[:, 2:]} | generated(model, inputs)


@program
def fine_tuning():
    loop = losses_of_a_loop(small_gpt2(), tokens(10, 2, 8))
    return {"loop": loop, "trainer": losses_of_the_trainer(small_gpt2, tokens(20, 8))}


@program
def llama():
    model = random_model(tf.LlamaForCausalLM, tf.LlamaConfig(**SMALL), "llama")
    results = {"logits": model(tokens(2, 6)).logits} | generated(model, {"input_ids": tokens(2, 6)})
    halved = tf.LlamaForCausalLM.from_pretrained(FOLDER / "llama", dtype=torch.bfloat16)
    return results | {"bfloat16": [str((logits := halved(tokens(2, 6)).logits).dtype), bool(logits.isfinite().all())]}


@program
def t5():
    config = tf.T5Config(vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=2, decoder_start_token_id=0)
    model = random_model(tf.T5ForConditionalGeneration, config, "t5")
    return {"loss": model(tokens(2, 6), labels=tokens(2, 4)).loss} | generated(model, {"input_ids": tokens(2, 6)})


@program
def image_processors():
    processors = {"vit": tf.ViTImageProcessor(), "detr": tf.DetrImageProcessor(), "clip": tf.CLIPImageProcessor()}
    return {name: each(photo(), return_tensors="pt").pixel_values for name, each in processors.items()}


@program
def einops_and_safetensors():
    import einops
    import safetensors.torch
    from einops.layers.torch import Rearrange

    x, path = noise(2, 4, 6).requires_grad_(), OUTPUT.with_suffix(".safetensors")
    y = einops.repeat(einops.reduce(Rearrange("b c (h w) -> b h c w", h=2)(x), "b h c w -> h c", "max"), "h c -> c h 2")
    einops.einsum(y, y, "c h n, c h n ->").backward()
    safetensors.torch.save_file({"y": y.detach().contiguous(), "half": x.detach().bfloat16()}, path)
    with safetensors.safe_open(path, "pt") as file:
        rows = file.get_slice("y")[1:3]
    loaded = safetensors.torch.load(safetensors.torch.save(safetensors.torch.load_file(path)))
    return {"grad": x.grad, "rows": rows, "half": loaded["half"].float()}


def pretrained_language_model(name):
    tokenizer = tf.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token, model = tokenizer.eos_token, tf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    return {"logits": model(**inputs).logits[:, -3:]} | generated(model, inputs, 16)


@program
def pretrained_gpt2():
    text = tf.pipeline("text-generation", "openai-community/gpt2")(TEXTS[0], max_new_tokens=12, do_sample=False)
    return pretrained_language_model("openai-community/gpt2") | {"pipeline": text[0]["generated_text"]}


@program
def pretrained_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    chat = tf.pipeline("text-generation", name)
    reply = chat([{"role": "user", "content": "What is the capital of France?"}], max_new_tokens=7, do_sample=False)
    return pretrained_language_model(name) | {
        "bfloat16": [str(chat.model.dtype), reply[0]["generated_text"][-1]["content"]]
    }


@program
def pretrained_bert():
    name = "google-bert/bert-base-uncased"
    inputs = tf.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    verdicts = tf.pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")(TEXTS)
    results = {key: [verdict[key] for verdict in verdicts] for key in ("label", "score")}
    return results | dict(tf.AutoModel.from_pretrained(name)(**inputs))


@program
def pretrained_t5():
    model = tf.AutoModelForSeq2SeqLM.from_pretrained(name := "google-t5/t5-small")
    texts = [f"translate English to German: {text}" for text in TEXTS]
    inputs = tf.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return {"logits": model(**inputs, labels=inputs.input_ids).logits[:, :4]} | generated(model, inputs)


@program
def pretrained_vit_and_resnet():
    def logits(name):
        inputs = tf.AutoImageProcessor.from_pretrained(name)(photo(), return_tensors="pt")
        return tf.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits

    return {name: logits(name) for name in ("google/vit-base-patch16-224", "microsoft/resnet-50")}


@program
def pretrained_detr():
    processor = tf.AutoImageProcessor.from_pretrained(name := "facebook/detr-resnet-50")
    inputs = processor(photo(), size={"shortest_edge": 256, "longest_edge": 512}, return_tensors="pt")
    targets = [{"class_labels": torch.tensor([3]), "boxes": torch.tensor([[0.5, 0.5, 0.2, 0.3]])}]
    output = tf.DetrForObjectDetection.from_pretrained(name)(**inputs, labels=targets)
    (found,) = processor.post_process_object_detection(output, 0.0)
    return {"logits": output.logits, "boxes": output.pred_boxes, "loss": output.loss, "scores": found["scores"]}


@program
def pretrained_whisper():
    model = tf.WhisperForConditionalGeneration.from_pretrained(name := "openai/whisper-tiny")
    chirp = np.sin(np.arange(32000) ** 1.2 / 40) + 0.1 * noise(32000).numpy()
    inputs = tf.AutoProcessor.from_pretrained(name)(chirp, sampling_rate=16000, return_tensors="pt")
    logits = model(**inputs, decoder_input_ids=torch.tensor([[50258, 50259]])).logits
    return {"features": inputs.input_features, "logits": logits, "greedy": model.generate(**inputs, max_new_tokens=8)}


@program
def pretrained_fine_tuning():
    def model():
        rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
        return tf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", **rates)

    return {"loop": losses_of_a_loop(model(), tokens(10, 2, 8)), "trainer": losses_of_the_trainer(model, tokens(20, 8))}


@program
def timm_models():
    import timm

    results = {}
    for name, sizes in ("resnet18", {}), ("vit_tiny_patch16_224", {"img_size": 64, "depth": 2}):
        model, path = timm.create_model(name, num_classes=7, **sizes), FOLDER / f"{name}.pth"
        model.load_state_dict(torch.load(path)) if path.exists() else torch.save(model.state_dict(), path)
        (logits := model(noise(4, 3, 64, 64))).square().mean().backward()
        results |= {name: logits, f"{name} gradient": list(model.parameters())[-4].grad}
    return results


@program
def optimizers_and_transforms_of_timm():
    import timm.data
    import timm.optim

    results = {"photo": timm.data.create_transform(32, interpolation="bicubic")(photo())}
    augment = timm.data.create_transform(32, True, auto_augment="rand-m9", grayscale_prob=1, gaussian_blur_prob=1)
    results["augmented"] = list(augment(photo()).shape)
    for name in "lamb", "adan", "lion", "cadamw":
        weight = torch.nn.Parameter(noise(6, 5))
        optimizer = timm.optim.create_optimizer_v2([weight], name, lr=0.05, weight_decay=0.1)
        for _ in range(3):
            optimizer.zero_grad(), (weight @ noise(5, 4)).sin().sum().backward(), optimizer.step()
        results[name] = weight
    return results


@program
def pretrained_timm():
    import timm

    model = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True).eval()
    return {"logits": model(noise(1, 3, 224, 224))}


def outcome(name):
    try:
        results = PROGRAMS[name]()
    except Exception:
        return traceback.format_exc()
    return {key: x.detach().numpy().copy() if isinstance(x, torch.Tensor) else x for key, x in results.items()}


if __name__ == "__main__":
    FOLDER, OUTPUT = Path(sys.argv[1]), Path(sys.argv[2])
    OUTPUT.write_bytes(pickle.dumps({name: outcome(name) for name in sys.argv[3:]}))
    assert "torch._utils" not in sys.modules or "fluvial" not in sys.modules, "PyTorch was loaded beside fluvial"
