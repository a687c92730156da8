"""Solve the heat equation with a physics-informed network, and plot its error.

    u_t = 0.1 u_xx,  u(x, 0) = sin(pi x),  u(0, t) = u(1, t) = 0,  so  u = exp(-0.1 pi^2 t) sin(pi x)

The loss holds second derivatives of the network, so training takes third ones. The plot needs the extra `plots`.
"""

import argparse
import math
import sys

from tqdm import trange

import fluvial as flow
from fluvial import nn

DIFFUSIVITY, WIDTH, POINTS, GRID = 0.1, 32, 256, 101


def exact(points: flow.Tensor) -> flow.Tensor:
    x, t = points.unbind(-1)
    return flow.exp(-DIFFUSIVITY * math.pi**2 * t) * flow.sin(math.pi * x)


class Solution(nn.Module):
    """It meets the initial and boundary conditions whatever its weights, so only the equation is left to learn."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)
        )

    def forward(self, points: flow.Tensor) -> flow.Tensor:
        x, t = points.unbind(-1)
        return flow.sin(math.pi * x) + t * x * (1 - x) * self.network(2 * points - 1).squeeze(-1)


def derivative(u: flow.Tensor, points: flow.Tensor) -> flow.Tensor:
    return flow.autograd.grad(u.sum(), points, create_graph=True)[0]


class TrainingStep(nn.Graph):
    def __init__(self, model: Solution, optimizer: flow.optim.Optimizer) -> None:
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self) -> flow.Tensor:
        points = flow.rand(POINTS, 2, requires_grad=True)
        u_x, u_t = derivative(self.model(points), points).unbind(-1)
        u_xx = derivative(u_x, points)[:, 0]
        loss = (u_t - DIFFUSIVITY * u_xx).square().mean()
        loss.backward()
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--plot", default="pinn.png", metavar="FILE", help="where to save the plot")
    options = parser.parse_args()
    try:
        from matplotlib.figure import Figure
    except ImportError:
        sys.exit("error: the plot needs matplotlib. Install fluvial's extra `plots`.")

    flow.manual_seed(0)
    model = Solution()
    optimizer = flow.optim.Adam(model.parameters())
    take_step = TrainingStep(model, optimizer)
    for step in trange(options.steps, desc="training"):
        optimizer.param_groups[0]["lr"] = 1e-2 * 0.01 ** (step / options.steps)
        take_step()

    axis = flow.linspace(0, 1, GRID)
    grid = flow.stack([axis.expand(GRID, GRID), axis[:, None].expand(GRID, GRID)], -1)  # [t, x, 2]
    with flow.no_grad():
        solution = model(grid)
    error = (solution - exact(grid)).abs()
    print(f"largest error {error.max().item():.1e}")

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, values, title in zip(figure.subplots(1, 2), (solution, error), ("u(x, t)", "absolute error")):
        figure.colorbar(axes.imshow(values.numpy(), origin="lower", extent=(0, 1, 0, 1)))
        axes.set(title=title, xlabel="x", ylabel="t")
    figure.savefig(options.plot)
    print(f"plot saved as {options.plot}")


if __name__ == "__main__":
    main()
