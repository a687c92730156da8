"""Small grey images with labels, in the four files of MNIST."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fluvial.core.optional import require
from fluvial.vision.datasets.idx import read_idx
from fluvial.vision.datasets.vision import Folder, Transform, VisionDataset

_DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


class MNIST(VisionDataset):
    """Pairs of a grey PIL image and a digit. `data` and `targets` hold them all as tensors, and need no Pillow.

    The IDX files, gzipped or not, are in `root/MNIST/raw` or in `root` itself. Nothing is downloaded.

    >>> from pathlib import Path
    >>> _ = Path("t10k-images-idx3-ubyte").write_bytes(bytes.fromhex("00000803 00000001 00000001 00000002 00ff"))
    >>> _ = Path("t10k-labels-idx1-ubyte").write_bytes(bytes.fromhex("00000801 00000001 07"))
    >>> MNIST(".", train=False, transform=flow.vision.transforms.ToTensor())[0]
    (tensor([[[0., 1.]]]), 7)
    """

    classes = [f"{digit} - {name}" for digit, name in enumerate(_DIGITS)]
    _source = "https://github.com/cvdfoundation/mnist"

    def __init__(
        self,
        root: Folder,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        if download:
            raise NotImplementedError(
                f"{type(self).__name__}: fluvial downloads no datasets. Put the four IDX files in {self.raw_folder}, "
                f"and leave `download` out. They are at {self._source}."
            )
        self.train = train
        split = "train" if train else "t10k"
        images, labels = self._find(f"{split}-images-idx3-ubyte"), self._find(f"{split}-labels-idx1-ubyte")
        self.data, self.targets = read_idx(images, 3), read_idx(labels, 1).long()
        if len(self.data) != len(self.targets):
            raise ValueError(f"{images} has {len(self.data)} images, but {labels} has {len(self.targets)} labels.")

    @property
    def raw_folder(self) -> str:
        """The folder under `root` where torchvision keeps the files."""
        return str(Path(self.root, type(self).__name__, "raw"))

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each name in `classes`."""
        return {name: index for index, name in enumerate(self.classes)}

    def _find(self, name: str) -> Path:
        for folder in self.raw_folder, self.root:
            for spelling in name, f"{name}.gz", name.replace("-idx", ".idx"):  # the last is its name inside the archive
                if (path := Path(folder, spelling)).is_file():
                    return path
        raise RuntimeError(
            f"{type(self).__name__}: there is no {name} or {name}.gz in {self.root} or {self.raw_folder}. "
            f"The files are at {self._source}."
        )

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = require("PIL.Image").fromarray(self.data[index].numpy())
        return self._transform_each(image, int(self.targets[index]))

    def __len__(self) -> int:
        return len(self.data)


class FashionMNIST(MNIST):
    """Clothes in place of `MNIST`'s digits, from `root/FashionMNIST/raw` or `root` itself.

    >>> FashionMNIST.classes[9]
    'Ankle boot'
    """

    classes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
    _source = "https://github.com/zalandoresearch/fashion-mnist"
