# mypy: disallow-any-generics, disallow-subclassing-any, disallow-untyped-calls, disallow-untyped-decorators
# mypy: warn-return-any, strict-equality, extra-checks
# pyright: reportUnnecessaryTypeIgnoreComment=error
"""A user's program. pytest runs it, and mypy holds it to `--strict`. An ignore that is not needed is an error."""

from collections.abc import Iterator
from pathlib import Path
from typing import assert_type

import pytest

import fluvial as flow
import fluvial.nn.functional as F
from fluvial import Tensor, nn
from fluvial.utils.data import DataLoader, Dataset


class Squares(Dataset[tuple[Tensor, int]]):
    def __init__(self, count: int) -> None:
        self.images = flow.randn(count, 1, 4, 4)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.images[index], int(self.images[index].mean() > 0)


class Classifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(1, width, 3, padding=1)
        self.gain = nn.Parameter(flow.ones(width, 1, 1))
        nn.init.zeros_(self.convolution.bias)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(4 * width, 2))

    def forward(self, images: Tensor) -> Tensor:
        features = assert_type(self.convolution(images), Tensor) * self.gain
        return self.head(F.max_pool2d(F.gelu(features), 2))


class Inference(nn.Graph):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def build(self, images: Tensor) -> Tensor:
        return self.model(images)


@flow.no_grad()
def accuracy(model: Classifier, images: Tensor, labels: Tensor) -> float:
    return float((model(images).argmax(dim=1) == labels).float().mean())


def test_training_saving_and_loading(tmp_path: Path) -> None:
    model = assert_type(Classifier(4).to("cpu").train(), Classifier)
    assert_type(model.parameters(), Iterator[nn.Parameter])
    optimizer = flow.optim.AdamW(model.parameters(), lr=0.05)
    schedule = flow.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=20)
    scaler = flow.amp.GradScaler("cpu")
    data = Squares(16)

    @flow.compile
    def loss_of(images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model(images), labels)

    for _ in range(20):
        for images, labels in DataLoader(data, batch_size=16, shuffle=True):
            optimizer.zero_grad()
            assert_type(scaler.scale(assert_type(loss_of(images, labels), Tensor)), Tensor).backward()
            scaler.step(optimizer)
            scaler.update()
        schedule.step()
    assert assert_type(accuracy(model, data.images, (data.images.mean((1, 2, 3)) > 0).long()), float) > 0.8

    flow.save(model.state_dict(), tmp_path / "model")
    twin = Classifier(4)
    assert not twin.load_state_dict(flow.load(tmp_path / "model")).missing_keys
    flow.testing.assert_close(assert_type(flow.compile(twin, static=True)(data.images), Tensor), model(data.images))
    flow.testing.assert_close(Inference(twin)(data.images), model(data.images))


def test_results_have_types() -> None:
    x = assert_type(flow.eye(3, dtype=flow.float32, device="cpu"), Tensor)
    assert_type((2 * x @ x.T - x / 3) ** 2 + -x[0, 1:].sum(), Tensor)
    assert_type((x > 0) & ~(x == 1), Tensor)
    assert_type(x.clone().add_(x, alpha=2).clamp_(min=0).view(-1), Tensor)
    assert_type((x.shape, x.shape[0], x.shape[1:], x.size(0)), tuple[flow.Size, int, flow.Size, int])
    assert_type((x.dtype, x.device, x.grad, x.type()), tuple[flow.dtype, flow.device, Tensor | None, str])
    assert_type((x.max(), x.max(x), flow.min(x, dim=0).indices), tuple[Tensor, Tensor, Tensor])
    with flow.no_grad():
        weight = nn.Parameter(x.clone())
        weight -= 0.1 * x
    assert_type(nn.LazyLinear(2)(weight), Tensor)
    assert_type(x.topk(2), flow.return_types.topk)
    assert_type(flow.where(x > 0, flow.exp(x, out=flow.empty(3, 3)), 0.0), Tensor)
    assert_type(x.nonzero(as_tuple=True), tuple[Tensor, ...])
    assert_type(flow.conv1d(x, x.unsqueeze(-1)), Tensor)
    assert_type(flow.linalg.svd(x).S, Tensor)
    assert_type(flow.linalg.solve(x, x), Tensor)
    assert_type(flow.func.vmap(flow.dot)(x, x), Tensor)
    gradient: Tensor = flow.func.vmap(flow.func.grad(lambda row: row.square().sum()))(x)
    assert gradient.equal(2 * x)


def test_lazily_imported_namespaces_have_types() -> None:
    x = flow.ones(4)
    assert_type((flow.fft.rfft(x), flow.special.expit(x), flow.extras.square_sum(x)), tuple[Tensor, Tensor, Tensor])
    assert_type(flow.distributions.Normal(x, x).log_prob(x), Tensor)
    assert_type(flow.utils.data.TensorDataset(x)[0], tuple[Tensor, ...])
    assert_type(flow.vision.ops.box_area(x.unsqueeze(0)), Tensor)
    assert_type(flow.nn.QuickGELU()(x), Tensor)
    assert_type(flow.models.GPTConfig, type[flow.models.GPTConfig])
    assert not assert_type(flow.distributed.is_initialized(), bool)


def test_global_tensors_have_types() -> None:
    everywhere = flow.placement("cpu", ranks=list(range(flow.env.get_world_size())))
    x = assert_type(flow.ones(2, 2, placement=everywhere, sbp=flow.sbp.split(0)), Tensor)
    whole = assert_type((x @ x).to_global(sbp=flow.sbp.broadcast), Tensor)
    assert assert_type(whole.placement, flow.placement) == everywhere
    assert assert_type(whole.sbp, tuple[flow.sbp.sbp, ...]) == (flow.sbp.broadcast,)
    assert assert_type(whole.to_local(), Tensor).tolist() == [[2, 2], [2, 2]]


def test_mistakes_are_type_errors() -> None:
    x = flow.ones(2)
    with pytest.raises(AttributeError):
        x.unsqeeze(0)  # type: ignore[attr-defined]
    with pytest.raises(AttributeError):
        flow.linalg.invert(x)  # type: ignore[attr-defined]
    with pytest.raises(TypeError):
        x.add_(x, alfa=2)  # type: ignore[call-arg]
    with pytest.raises(TypeError):
        flow.zeros(2, dtpye=flow.int64)  # type: ignore[call-arg]
    with pytest.raises(TypeError):
        nn.Linear(2, 2)(x, x)  # type: ignore[call-arg]
