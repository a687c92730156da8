"""Small random models of `transformers` and `timm`. PyTorch records them, and the alias must then do the same.

usage: architectures.py FOLDER [NAME...]

A name is a model type of `transformers`, or "timm." and a model of timm. With none, PyTorch records every one that
it can run once shrunk, and the alias checks all that FOLDER holds.
"""

import inspect
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from transformers.models.auto import modeling_auto as auto

from tests.aliases.shrinking import shrunk

TOLERANCE, MOST_PARAMETERS = 1e-3, 6e6
CLASSES = {
    **auto.MODEL_MAPPING_NAMES,
    **auto.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING_NAMES,
    **auto.MODEL_FOR_DEPTH_ESTIMATION_MAPPING_NAMES,
    **auto.MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES,
    **auto.MODEL_FOR_CTC_MAPPING_NAMES,
    **{name: kind for name, kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items() if "Bert" not in kind},
    **auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    **auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}

TIMM_MODELS = """test_byobnet test_convnext test_efficientnet test_efficientnet_evos test_efficientnet_gn test_mambaout
    test_nfnet test_resnet test_vit test_vit3 convnextv2_atto regnety_002 mobilenetv3_small_050
    mobilenetv4_conv_small_050 ghostnet_050 lcnet_035 tinynet_e repghostnet_050 mobileone_s0 dla46_c efficientvit_b0
    edgenext_xx_small mobilevit_xxs mobilevitv2_050 xcit_nano_12_p16_224 pvt_v2_b0 coat_lite_tiny fastvit_t8 repvit_m0_9
    starnet_s050 pit_ti_224 deit_tiny_distilled_patch16_224 eva02_tiny_patch14_224 convit_tiny tf_mixnet_s hgnetv2_b0
    fasternet_t0 skresnet18 swiftformer_xs tiny_vit_5m_224 maxvit_pico_rw_256 gmlp_ti16_224 inception_next_atto"""


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def class_of(name):
    return getattr(tf, CLASSES[name] if isinstance(CLASSES[name], str) else CLASSES[name][0])


def possible_inputs(model):
    """Guesses from the names of its arguments, the fullest first."""
    names, config = inspect.signature(model.forward).parameters, model.config
    ids = np.random.default_rng(0).integers(3, 90, (2, 12))
    mask = np.arange(12) >= np.array([[0], [3]])
    text = {"input_ids": ids, "attention_mask": (mask if model.can_generate() else mask[:, ::-1]).astype(np.int64)}
    side = getattr(getattr(config, "vision_config", config), "image_size", 64)
    image = (3, *side) if isinstance(side, list | tuple) else (3, side or 64, side or 64)
    bins = getattr(config, "num_mel_bins", 80)
    guesses = [
        text | {"pixel_values": noise(2, *image)},
        text,
        {"input_ids": ids},
        {"pixel_values": noise(2, *image)},
        {"pixel_values": noise(2, getattr(config, "num_frames", 2), *image)},
        {"input_values": noise(2, 2000)},
        {"input_values": noise(2, 1, 2000)},
        {"input_features": noise(2, bins, 64)},
        {"input_features": noise(2, 64, bins)},
    ]
    decoder = {"decoder_input_ids": ids[:, :5].copy()} if "decoder_input_ids" in names else {}
    return [guess | decoder for guess in guesses if guess.keys() <= names.keys()]


def results_of(model, arrays):
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    output = model.eval()(**inputs)
    outputs = output if isinstance(output, dict) else {"output": output}
    results = {name: x for name, x in outputs.items() if isinstance(x, torch.Tensor) and x.is_floating_point()}
    model.zero_grad()
    sum((x * torch.from_numpy(noise(*x.shape))).sum() for x in results.values()).backward()
    grads = [torch.zeros_like(x) if x.grad is None else x.grad for _, x in sorted(model.named_parameters())]
    results["gradient"] = torch.cat([grad.flatten() for grad in grads])
    return {name: x.detach().numpy() for name, x in results.items()}


def greedy_tokens(model, arrays):
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items() if name != "decoder_input_ids"}
    return model.generate(**inputs, max_new_tokens=4, min_new_tokens=4, do_sample=False, num_beams=1).numpy()


def error_of(got, expected):
    """Relative to the largest value, since a random model's results may have any scale."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    return np.abs(got[finite] - expected[finite]).max(initial=0) / np.abs(expected[finite]).max(initial=1e-20)


def timm_model(name):
    import timm

    try:
        return timm.create_model(name.removeprefix("timm."), num_classes=7, img_size=64)
    except TypeError:
        return timm.create_model(name.removeprefix("timm."), num_classes=7)


def new_model(name):
    if name.startswith("timm."):
        return timm_model(name)
    config = shrunk(tf.AutoConfig.for_model(name))
    with torch.device("meta"):
        if (count := class_of(name)(config).num_parameters()) > MOST_PARAMETERS:
            raise ValueError(f"it still has {count} parameters")
    return class_of(name)(config)


def loaded(name, folder):
    if not name.startswith("timm."):
        return class_of(name).from_pretrained(folder, dtype=torch.float32)
    (model := timm_model(name)).load_state_dict(torch.load(folder / "weights.pth"))
    return model


def record(name, folder):
    torch.manual_seed(0)
    model = new_model(name)
    for parameter in model.parameters():  # a layer that starts at zero would hide whatever feeds it
        if parameter.is_floating_point():
            parameter.data += torch.randn_like(parameter) * (0.02 if name.startswith("timm.") else 0.1)
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), folder / "weights.pth") if name.startswith("timm.") else model.save_pretrained(
        folder
    )
    model, failures = loaded(name, folder), []
    for inputs in [{"x": noise(2, 3, 64, 64)}] if name.startswith("timm.") else possible_inputs(model):
        try:
            results = results_of(model, inputs)
            break
        except Exception as error:
            failures.append(error)
    else:
        raise ValueError(f"no guess at its inputs works: {failures}")
    nudged = {key: x * np.float32(1 + 2**-22) if x.dtype.kind == "f" else x for key, x in inputs.items()}
    if not all(error_of(again, results[key]) < TOLERANCE / 5 for key, again in results_of(model, nudged).items()):
        raise ValueError("its results are random, or lost in rounding")
    if not np.isfinite(results["gradient"]).all():
        raise ValueError("its gradient is not finite")
    try:
        tokens = greedy_tokens(model, inputs)
    except Exception:
        tokens = None
    (folder / "recording").write_bytes(pickle.dumps((inputs, results, tokens)))


def check(name, folder):
    inputs, expected, tokens = pickle.loads((folder / "recording").read_bytes())
    got = results_of(model := loaded(name, folder), inputs)
    errors = {key: float(error_of(got[key], expected[key])) for key in expected}
    assert all(error <= TOLERANCE for error in errors.values()), errors
    if tokens is not None:
        np.testing.assert_array_equal(greedy_tokens(model, inputs), tokens)


def main(root, *names):
    warnings.simplefilter("ignore")
    tf.logging.set_verbosity(tf.logging.CRITICAL), tf.logging.disable_progress_bar()
    is_alias, failures = "fluvial" in torch.__version__, 0
    recorded = sorted(path.parent.name for path in Path(root).glob("*/recording"))
    chosen = names or (recorded if is_alias else [*CLASSES, *(f"timm.{name}" for name in TIMM_MODELS.split())])
    for name in chosen:
        try:
            (check if is_alias else record)(name, Path(root, name))
            print("ok", name, flush=True)
        except Exception as error:
            failures += 1
            print("FAILED", name, traceback.format_exc(-5) if is_alias else repr(error)[:150], flush=True)
    print(f"{len(chosen) - failures} of {len(chosen)}", "match" if is_alias else "recorded")
    return bool(failures and (is_alias or names))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
