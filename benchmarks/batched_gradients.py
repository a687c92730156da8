"""Time a Jacobian by one batched backward pass, and by a loop over its rows, beside PyTorch."""

import timeit

import torch
from workloads import normal, perceptron

import fluvial


def milliseconds(flow, width):
    model, x = perceptron(flow, [width] * 5, flow.nn.GELU), normal(flow, width).requires_grad_()
    y, rows = model(x), flow.eye(width)

    def batched():
        return flow.autograd.grad(y, x, rows, retain_graph=True, is_grads_batched=True)[0]

    def looped():
        return flow.stack([flow.autograd.grad(y, x, row, retain_graph=True)[0] for row in rows])

    assert flow.allclose(batched(), looped(), atol=1e-5)
    return [1e3 * min(timeit.repeat(way, number=1, repeat=9)) for way in (batched, looped)]


if __name__ == "__main__":
    print(f"{'rows':>5} {'framework':10}{'batched':>12}{'loop':>12}{'ratio':>8}")
    for width in 16, 64, 256:
        for flow in fluvial, torch:
            batched, looped = milliseconds(flow, width)
            print(f"{width:5} {flow.__name__:10}{batched:9.2f} ms{looped:9.2f} ms{looped / batched:7.1f}x")
