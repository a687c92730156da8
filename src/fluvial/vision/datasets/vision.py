"""What every dataset of images has."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from fluvial.utils.data import Dataset

Folder = str | os.PathLike[str]
Transform = Callable[[Any], Any] | None
JointTransform = Callable[[Any, Any], tuple[Any, Any]] | None


class VisionDataset(Dataset[Any]):
    """Examples under `root`. `transforms` takes an image with its target; the other two take one each.

    >>> VisionDataset("photos", target_transform=abs).transforms("image", -1)
    ('image', 1)
    """

    def __init__(
        self,
        root: Folder | None = None,
        transforms: JointTransform = None,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        if transforms is not None and (transform is not None or target_transform is not None):
            raise ValueError(f"{type(self).__name__}: pass `transforms`, or `transform` and `target_transform`.")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        self.transforms = self._transform_each if transforms is None else transforms

    def _transform_each(self, image: Any, target: Any) -> tuple[Any, Any]:
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define `__len__`.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.root!r})"
