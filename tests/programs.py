"""Random programs of views, writes and fusable ops, which run alike in PyTorch and in fluvial."""

import math
import random

import numpy as np
import torch

SHAPES = [(4, 6), (2, 3, 4), (6,), (3, 1, 2), (2, 2), ()]


def _dim(rng, x):
    return rng.randrange(x.dim())


def _view(rng, pool):
    a = rng.randrange(len(pool))
    x = pool[a]
    choices = [f"t[{a}].unsqueeze({rng.randrange(x.dim() + 1)})", f"t[{a}].reshape(-1)", f"t[{a}].detach()"]
    if x.dim():
        dim = _dim(rng, x)
        start = rng.randrange(x.shape[dim])
        divisor = rng.choice([n for n in range(1, x.numel() + 1) if x.numel() % n == 0])
        choices += [
            f"t[{a}].transpose({dim}, {_dim(rng, x)})",
            f"t[{a}].select({dim}, {start})",
            f"t[{a}][{':, ' * dim}{start}::{rng.choice([1, 1, 2])}]",
            f"t[{a}][{':, ' * dim}:{start + 1}]",
            f"t[{a}].reshape({divisor}, -1)",
            f"t[{a}].movedim({dim}, {_dim(rng, x)})",
            f"t[{a}].tensor_split([{start}], {dim})[1]",
            f"t[{a}].unfold({dim}, {start + 1}, {rng.randrange(1, 4)})",
            f"t[{a}][...].unsqueeze_({dim}).transpose_(0, -1)",
        ]
    if x.dim() > 1:
        choices.append(f"t[{a}].diagonal(0, 0, -1)")
    # PyTorch loses the gradient of what lies in a view's gaps.
    if x.is_contiguous() and x.numel() > 3:
        rows, row_stride = rng.randrange(1, x.numel() // 2), rng.choice([1, 2])
        choices.append(f"t[{a}].as_strided(({rows}, 2), ({row_stride}, 1))")
    return rng.choice(choices)


def _partner(rng, pool, x):
    fitting = [n for n, y in enumerate(pool) if y.dim() <= x.dim() and _broadcasts_to(y.shape, x.shape)]
    return f"t[{rng.choice(fitting)}]"


def _broadcasts_to(shape, target):
    return all(own in (1, wanted) for own, wanted in zip(shape[::-1], target[::-1]))


def _computation(rng, pool):
    a = rng.randrange(len(pool))
    x, other = pool[a], _partner(rng, pool, pool[a])
    choices = [f"t[{a}] + {other}", f"{other} * t[{a}]", f"t[{a}].sin()", f"t[{a}].clone()", f"t[{a}].sum()"]
    choices += [f"t[{a}].contiguous()", f"flow.zeros_like(t[{a}])", f"t[{a}] * {rng.randrange(1, 4) / 2}"]
    if x.dim():
        dim, keep = _dim(rng, x), rng.random() < 0.7
        choices += [
            f"t[{a}].sum({dim}, keepdim={keep})",
            f"t[{a}] - t[{a}].mean({dim}, keepdim=True)",
            f"t[{a}].logsumexp({dim}, {keep})",
            f"t[{a}].softmax({dim})",
            f"flow.cat([t[{a}], t[{a}].cos()], {dim})" if x.numel() < 50 else f"t[{a}].cos()",
            f"t[{a}].roll(1, {dim}).contiguous()",
            f"t[{a}].logcumsumexp({dim}).t_()" if x.dim() == 2 else f"t[{a}].cumsum({dim}).squeeze_()",
            f"t[{a}].select_scatter(t[{a}].sum({dim}), {dim}, 0).contiguous()" if _is_writable(x) else f"-t[{a}]",
        ]
    if x.dim() == 2:
        choices.append(f"(t[{a}] @ t[{a}].t()).tanh()")
    return rng.choice(choices)


def _is_writable(x):
    """Whether each element has a place of its own. Otherwise the result of a write is unspecified."""
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return places.unique().numel() == x.numel()


def _write(rng, pool):
    a = rng.choice([n for n, x in enumerate(pool) if _is_writable(x)])
    x, other = pool[a], _partner(rng, pool, pool[a])
    # PyTorch's result is unspecified when the source overlaps the destination, so such a source is cloned.
    if pool[int(other[2:-1])].untyped_storage().data_ptr() == pool[a].untyped_storage().data_ptr():
        other += ".clone()"
    writes = [f"copy_({other})", f"add_({other})", f"mul_({other})", "mul_(0.5)", "tanh_()", "zero_()"]
    if x.dim():
        dim = _dim(rng, x)
        last = f"t[{a}].new_full((1,), {x.shape[dim] - 1}).long()"
        whole = f"{other}.expand_as(t[{a}])"
        part, places = f"{whole}.narrow({dim}, 0, 1)", f"flow.zeros_like(t[{a}]).long()"
        writes += [
            f"index_add_({dim}, {last}, {part}, alpha=2)",
            f"index_copy_({dim}, {last}, {part})",
            f"index_fill_({dim}, {last}, 0.5)",
            f"index_put_(({last} * 0,), {whole}[-1:], accumulate=True)",
            f"scatter_add_({dim}, {places}, {whole})",
            f"masked_scatter_(t[{a}] > 0.1, {whole}.contiguous())",
        ]
    return f"t[{a}].{rng.choice(writes)}"


def inputs(flow, seed, batch=()):
    rng = np.random.default_rng(seed)
    shapes = random.Random(seed).choices(SHAPES, k=3)
    return [flow.tensor(rng.standard_normal((*batch, *shape))) for shape in shapes]


def run(lines, flow, *given):
    """All the tensors that the program makes, starting with those it was given."""
    t = list(given)
    for line in lines:
        t.append(eval(line, {"flow": flow, "t": t}))
    return t


def generate(seed, length, gradients):
    """Lines that PyTorch accepts, and with `gradients` can differentiate."""
    rng, lines = random.Random(seed), []
    pool = inputs(torch, seed)
    while len(lines) < length:
        line = rng.choices([_view, _computation, _write], [3, 4, 3])[0](rng, pool)
        if gradients and "detach" in line:
            continue
        try:
            leaves = [x.requires_grad_(gradients) for x in inputs(torch, seed)]
            candidate = run([*lines, line], torch, *(leaf.clone() for leaf in leaves))
            if gradients:
                total(candidate).backward()
        except RuntimeError:
            continue
        lines.append(line)
        pool = candidate
    return lines


def total(tensors):
    return sum((x * math.cos(number)).sin().sum() for number, x in enumerate(tensors))
