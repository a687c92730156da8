"""Continue a prompt with a pretrained GPT-2, one token at a time, with a key/value cache.

Needs the extra `pretrained`.
"""

import argparse
import sys
import time

import fluvial as flow
from fluvial.models import load_gpt2, pretrained_file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The river carried")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    parser.add_argument("--temperature", type=float, help="0 takes the likeliest token (default: 0, or 1 with --top-*)")
    parser.add_argument("--top-k", type=int, help="draw only from so many of the likeliest tokens")
    parser.add_argument("--top-p", type=float, default=1.0, help="and from the fewest whose chances add up to this")
    parser.add_argument("--weights", metavar="CHECKPOINT", help="from `fluvial train`, such as output/gpt2/best")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="run the model through flow.compile")
    options = parser.parse_args()
    is_sampling = options.top_k is not None or options.top_p != 1
    if is_sampling and options.temperature == 0:
        parser.error("--temperature 0 takes the likeliest token, so --top-k and --top-p would have no effect.")
    temperature = float(is_sampling) if options.temperature is None else options.temperature

    try:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(pretrained_file(options.model, "tokenizer.json")))
        prompt = tokenizer.encode(options.prompt).ids
        if not prompt:
            raise ValueError("the prompt is empty.")
        model = load_gpt2(options.model)
        if options.weights:
            model.load_state_dict(flow.load(options.weights)["model"])
        if options.compile:
            model.forward = flow.compile(model.forward)
        flow.manual_seed(options.seed)
        start = time.perf_counter()
        tokens = model.generate(
            flow.tensor([prompt]), options.tokens, temperature=temperature, top_k=options.top_k, top_p=options.top_p
        )
    except (ImportError, OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"error: {failure}")
    print(tokenizer.decode(tokens[0].tolist()))
    print(f"{options.tokens} tokens in {time.perf_counter() - start:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
