"""PyTorch's own module and optimizer samples (ModuleInfo, OptimizerInfo)."""

import numpy as np
import torch
from bridge import assert_same, carry, flow, gradients, reference
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db

OUT_OF_SCOPE = ("Lazy", "Fractional", "LinearCrossEntropy", "SparseAdam")


def check_module(info, sample, training):
    def build(root):
        given = sample.constructor_input
        args, kwargs = carry((given.args, given.kwargs), root)
        module = getattr(root.nn, info.module_cls.__name__)(*args, **kwargs).double().train(training)
        for part in module.modules():  # dropout draws differ between frameworks
            if isinstance(part, root.nn.Dropout):
                part.p = 0.0
            elif isinstance(getattr(part, "dropout", None), float):
                part.dropout = 0.0
        return module

    def exercise(root, module):
        leaves = list(module.parameters())
        args, kwargs = carry((sample.forward_input.args, sample.forward_input.kwargs), root, True, leaves)
        outputs = module(*args, **kwargs)
        state = module.state_dict()
        return outputs, gradients(root, outputs, leaves), list(state), list(state.values())

    theirs = reference(lambda: build(torch))
    weights = carry(dict(theirs.state_dict()), flow)
    want = reference(lambda: exercise(torch, theirs))
    mine = build(flow)
    mine.load_state_dict(weights)
    assert_same(exercise(flow, mine), want)


def check_optimizer(info, sample):
    def descend(root):
        rng = np.random.default_rng(0)
        weights = [root.from_numpy(rng.standard_normal(s)).requires_grad_() for s in [(5, 3), (3, 4)]]
        optimizer = getattr(root.optim, info.optim_cls.__name__)(weights, **carry(sample.kwargs, root))
        sign = -1 if sample.kwargs.get("maximize") else 1

        def closure():
            optimizer.zero_grad()
            loss = sign * ((weights[0] @ weights[1] - 1) ** 2).mean()
            loss.backward()
            return loss

        for _ in range(1 if info.step_requires_closure else 6):
            optimizer.step(closure)
        return weights

    want = reference(lambda: descend(torch))
    got = descend(flow)
    if info.optim_cls.__name__ == "Muon":  # orthogonalizes in bfloat16
        got, want = [w.half() for w in got], [w.half() for w in want]
    assert_same(got, want)


def cases(checks):
    for info in module_db if "modules" in checks else []:
        if any(word in info.name for word in OUT_OF_SCOPE):
            continue
        for training in (True, False) if info.train_and_eval_differ else (True,):
            yield (
                info.name if training else f"{info.name}.eval",
                "modules",
                lambda info=info, training=training: list(
                    info.module_inputs_func(info, "cpu", torch.float64, True, training)
                ),
                lambda sample, info=info, training=training: check_module(info, sample, training),
            )
    for info in optim_db if "optimizers" in checks else []:
        if info.name not in OUT_OF_SCOPE:
            yield (
                f"optim.{info.name}",
                "optimizers",
                lambda info=info: list(info.optim_inputs_func(device="cpu")),
                lambda sample, info=info: check_optimizer(info, sample),
            )
