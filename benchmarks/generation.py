"""Time `transformers`' own `generate` on PyTorch and on the alias, each in a process of its own."""

import argparse
import json
import subprocess
import sys
import time

PROMPT, TOKENS = "The river carried the silt down to the sea, and", 48
MODES = {"greedy": {}, "4 beams": {"num_beams": 4}, "sampling": {"do_sample": True, "top_k": 50, "top_p": 0.9}}


def measure(name):
    """Seconds for the first call, which meets every length for the first time, and for the best later one."""
    import transformers

    model, results = transformers.AutoModelForCausalLM.from_pretrained(name), {}
    inputs = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    for mode, settings in MODES.items():
        times = []
        for _ in range(3):
            start = time.perf_counter()
            model.generate(**inputs, max_new_tokens=TOKENS, min_new_tokens=TOKENS, **settings)
            times.append(time.perf_counter() - start)
        results[mode] = times[0], min(times[1:])
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(json.dumps(measure(options.model)))
    commands = (
        [sys.executable, *prefix, __file__, options.model, "--child"] for prefix in ([], ["-m", "fluvial.mock"])
    )
    theirs, ours = (json.loads(subprocess.run(x, capture_output=True, check=True).stdout) for x in commands)
    for mode in MODES:
        for call, a, b in zip(("first", "later"), theirs[mode], ours[mode]):
            rates = f"PyTorch {TOKENS / a:5.1f}, fluvial {TOKENS / b:5.1f} tokens a second"
            print(f"{mode:9}{call} call: {rates}, {a / b:.2f}x")


if __name__ == "__main__":
    main()
