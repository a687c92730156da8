"""Transforms made of other callables."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import fluvial as flow
from fluvial.vision.transforms.base import Transform, probability, uniform

Steps = Sequence[Callable[..., Any]]


def _checked(function: str, transforms: Steps) -> Steps:
    if not hasattr(transforms, "__len__") or not all(map(callable, transforms)):
        raise TypeError(f"{function}: expected a list of callables, not {transforms!r}.")
    return transforms


class Compose(Transform):
    """Apply `transforms` one after another.

    >>> Compose([abs, str])(-2)
    '2'
    """

    def __init__(self, transforms: Steps) -> None:
        super().__init__()
        self.transforms = _checked(type(self).__name__, transforms)

    def forward(self, img: Any) -> Any:
        for transform in self.transforms:
            img = transform(img)
        return img


class RandomApply(Compose):
    """With probability `p` apply all of `transforms`, and otherwise none.

    >>> RandomApply([abs], p=1)(-2), RandomApply([abs], p=0)(-2)
    (2, -2)
    """

    def __init__(self, transforms: Steps, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability("RandomApply", p)

    def forward(self, img: Any) -> Any:
        return super().forward(img) if uniform() < self.p else img


class RandomChoice(Transform):
    """Apply one of `transforms`, chosen evenly or by the weights `p`.

    >>> RandomChoice([abs, str], p=[0, 3])(-2)
    '-2'
    """

    def __init__(self, transforms: Steps, p: Sequence[float] | None = None) -> None:
        super().__init__()
        self.transforms = _checked("RandomChoice", transforms)
        self.p = [1.0] * len(transforms) if p is None else list(p)
        if len(self.p) != len(transforms) or not 0 < sum(self.p) < math.inf or min(self.p) < 0:
            raise ValueError(f"RandomChoice: cannot choose among {len(transforms)} transforms with the weights p={p}.")

    def forward(self, *args: Any) -> Any:
        return self.transforms[int(flow.multinomial(flow.tensor(self.p, dtype=flow.float64), 1))](*args)


class Lambda(Transform):
    """A function as a transform.

    >>> Lambda(lambda image: 1 - image)(flow.ones(1, 1))
    tensor([[0.]])
    """

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"Lambda: expected a callable, not {lambd!r}.")
        self.lambd = lambd

    def forward(self, img: Any) -> Any:
        return self.lambd(img)
