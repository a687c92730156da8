"""Ways to damage a file. Each takes its bytes and a `random.Random`, and gives other bytes."""

import copy
import json
import pickle
import pickletools

NUMBERS = 0, 1, -1, 2, 3, 64, 255, 2**16, 2**31 - 1, 2**31, 2**33, 2**40, 2**62, 2**63, -(2**63), 2**64, 10**400
TEXTS = "", "x", "..", "/", "\0", "\ud800", "9" * 5000
VALUES = *NUMBERS, *TEXTS, None, True, 0.5, 1e308, float("nan"), [], {}, [1] * 70
PATCHES = b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(8), b"\0\0\0\x40", b"\xff" * 7 + b"\x7f", b"99999999999", b"[" * 3000


def of_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, start = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in content[at : at + 1])
        patch = rng.choice([flipped, rng.randbytes(1), rng.choice(PATCHES), content[start : start + 12]])
        content[at : at + rng.choice([len(patch)] * 7 + [0, 20, len(content)])] = patch
    return bytes(content)


def _places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ():
        yield tree, key
        yield from _places(tree[key])


def of_json(content, rng):
    """Mostly still JSON, with values that are extreme, missing, of another type or from elsewhere in it."""
    if rng.random() < 0.1:
        return of_bytes(content, rng)
    root = [json.loads(content)]
    for _ in range(rng.choice([1, 1, 2, 3])):
        (holder, key), (other, other_key) = rng.choices(list(_places(root)), k=2)
        old, kind = holder[key], rng.randrange(5)
        if kind == 0 and holder is not root:
            del holder[key]
        elif kind == 1 and type(old) is int:  # a size is often stated twice, and has to agree with itself
            new = rng.choice(NUMBERS)
            for each, place in _places(root):
                each[place] = new if type(each[place]) is int and each[place] == old else each[place]
        else:
            holder[key] = copy.deepcopy(other[other_key] if kind == 2 else rng.choice(VALUES))
    return json.dumps(root[0]).encode()


_STEPS = [step.code.encode("latin1") for step in pickletools.opcodes if step.arg is None]
_PUSHES = [pickletools.optimize(pickle.dumps(value, 2))[2:-1] for value in (*VALUES, (), (2**40,), (0, 2**62), b"x")]


def of_pickle(content, rng):
    """Whole steps of the first pickle in `content` are dropped, repeated or replaced."""
    if rng.random() < 0.15:
        return of_bytes(content, rng)
    found = list(pickletools.genops(content))
    starts = [start for _, _, start in found]
    steps = [content[start:end] for start, end in zip(starts, [*starts[1:], len(content)])]
    steps = [b"" if step.name == "FRAME" else code for (step, _, _), code in zip(found, steps)]
    values = [n for n, (step, _, _) in enumerate(found) if step.stack_after and not step.stack_before]
    for _ in range(rng.choice([1, 1, 2, 3])):
        if rng.random() < 0.7:  # one value for another keeps the stack in order, so it gets furthest
            steps[rng.choice(values)] = rng.choice([rng.choice(_PUSHES), steps[rng.choice(values)]])
        else:
            at = rng.randrange(1, len(steps))
            steps[at] = rng.choice([b"", rng.choice(steps), rng.choice(_STEPS)]) + rng.choice([b"", steps[at]])
    return b"".join(steps)


_YAML = (
    *("${steps}", "${nowhere}", "${", "${a:b}", "???", "&a [*a]", "*a", "[]", "{}", "null", "-1", ".inf", ".nan"),
    *("!!binary x", "!!set {a}", "!!python/object/apply:os.getpid []", "!!int x", "!!timestamp x", "!!bool x"),
    *("{1: 2}", "{null: 1}", "{[1]: 2}", "{<<: 1}", "0x_", "1:99", "2001-99-99", "9" * 5000, "[" * 500 + "]" * 500),
)


def of_yaml(content, rng):
    if rng.random() < 0.4:
        return of_bytes(content, rng)
    lines = content.decode().splitlines()
    at = rng.randrange(len(lines))
    lines[at] = f"{lines[at].partition(':')[0]}: {rng.choice(_YAML)}"
    return "\n".join(lines).encode()
