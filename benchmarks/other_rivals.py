"""Set JAX beside the four derivative workloads, and ONNX Runtime beside ResNet-50. Needs the extra `benchmarks`.

Each entrant runs in a process of its own, on the workload's own weights and data. A time is the median step.
"""

import argparse
import functools
import io
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from workloads import WORKLOADS, integers, normal, perceptron, resnet

import fluvial as flow

Step = Callable[[], float]


def layers_of(widths: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    model = perceptron(flow, widths, flow.nn.Identity)
    return [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in model[::2]]


def forward(layers: Any, activation: Callable[[Any], Any], x: Any) -> Any:
    for number, (weight, bias) in enumerate(layers):
        x = (activation(x) if number else x) @ weight.T + bias
    return x


def double_grad(jax: Any) -> Step:
    first = jax.grad(lambda x, y: jax.numpy.tanh(jax.numpy.minimum(x, y)).sum(), (0, 1))
    second = jax.jit(jax.grad(lambda x, y: sum(first(x, y)).sum(), (0, 1)))
    x, y = (jax.device_put(normal(flow, 1024, 512, seed=seed).numpy()) for seed in (0, 1))
    return lambda: sum(float(np.abs(np.asarray(grad)[0]).sum()) for grad in second(x, y))


def jacobian(jax: Any) -> Step:
    layers, x = jax.device_put((layers_of([256] * 5), normal(flow, 256).numpy()))
    gelu = functools.partial(jax.nn.gelu, approximate=False)
    whole = jax.jit(jax.jacrev(lambda layers, x: forward(layers, gelu, x), 1))
    return lambda: float(np.abs(np.asarray(whole(layers, x))).mean())


def per_sample_grads(jax: Any) -> Step:
    def loss(layers: Any, x: Any, y: Any) -> Any:
        return -jax.nn.log_softmax(forward(layers, jax.numpy.tanh, x))[y]

    @jax.jit
    def norms(layers: Any, x: Any, y: Any) -> Any:
        grads = jax.tree.leaves(jax.vmap(jax.grad(loss), (None, 0, 0))(layers, x, y))
        return jax.numpy.sqrt(sum((grad**2).reshape(len(x), -1).sum(1) for grad in grads))

    given = layers_of([128, 128, 128, 10]), normal(flow, 128, 128).numpy(), integers(flow, 10, 128).numpy()
    given = jax.device_put(given)
    return lambda: float(np.asarray(norms(*given)).mean())


def pinn_train(jax: Any) -> Step:
    def loss(layers: Any, points: Any) -> Any:
        def u(points: Any) -> Any:
            return forward(layers, jax.numpy.tanh, points)[:, 0]

        du = jax.grad(lambda points: u(points).sum())
        u_xx, slopes = jax.grad(lambda points: du(points)[:, 0].sum())(points)[:, 0], du(points)
        return ((slopes[:, 1] + u(points) * slopes[:, 0] - 0.01 / math.pi * u_xx) ** 2).mean()

    @jax.jit
    def adam_step(layers: Any, mean: Any, square: Any, count: Any, points: Any) -> Any:
        def moved(value: Any, mean: Any, square: Any) -> Any:
            return value - 1e-4 * mean / (1 - 0.9**count) / (jax.numpy.sqrt(square / (1 - 0.999**count)) + 1e-8)

        value, grads = jax.value_and_grad(loss)(layers, points)
        mean = jax.tree.map(lambda old, grad: 0.9 * old + 0.1 * grad, mean, grads)
        square = jax.tree.map(lambda old, grad: 0.999 * old + 0.001 * grad**2, square, grads)
        return value, jax.tree.map(moved, layers, mean, square), mean, square, count + 1

    layers, points = jax.device_put((layers_of([2, 64, 64, 64, 64, 1]), normal(flow, 4096, 2).numpy()))
    state = [layers, *[jax.tree.map(jax.numpy.zeros_like, layers)] * 2, jax.numpy.float32(1)]

    def step() -> float:
        value, *state[:] = adam_step(*state, points)
        return float(value)

    return step


def resnet50_infer(onnxruntime: Any) -> Step:
    import torch

    x, exported, options = normal(torch, 1, 3, 224, 224), io.BytesIO(), onnxruntime.SessionOptions()
    torch.onnx.export(resnet(torch, [3, 4, 6, 3], True, 64).eval(), (x,), exported, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = flow.get_num_threads()
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    return lambda: float(np.abs(session.run(None, {"x": x.numpy()})[0]).mean())


RIVALS = dict.fromkeys([pinn_train, double_grad, jacobian, per_sample_grads], "jax") | {resnet50_infer: "onnxruntime"}


def measure(name: str, entrant: str) -> dict[str, float]:
    if entrant == "fluvial":
        step = WORKLOADS[name](flow, functools.partial(flow.compile, static=True), lambda size: size)
    else:
        step = globals()[name](__import__(entrant))
    value, times, end = step(), [], None
    while end is None or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
        end = end or time.perf_counter() + 2
    return {"value": value, "step": statistics.median(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    if child := parser.parse_args().child:
        return print(json.dumps(measure(*child)))
    for workload, rival in RIVALS.items():
        commands = ([sys.executable, __file__, "--child", workload.__name__, name] for name in (rival, "fluvial"))
        environment = os.environ | {"PYTHONWARNINGS": "ignore"}
        theirs, ours = (json.loads(subprocess.check_output(command, env=environment)) for command in commands)
        if not math.isclose(theirs["value"], ours["value"], rel_tol=5e-3):
            sys.exit(f"{workload.__name__}: {rival} gives {theirs['value']}, but fluvial gives {ours['value']}.")
        times = f"{rival:12}{theirs['step'] * 1e3:8.2f} ms   fluvial static {ours['step'] * 1e3:8.2f} ms"
        print(f"{workload.__name__:18}{times}  {theirs['step'] / ours['step']:.2f}x", flush=True)


if __name__ == "__main__":
    main()
