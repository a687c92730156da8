"""Datasets with a folder of files for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from fluvial.core.namespaces import publish
from fluvial.vision.datasets.vision import Folder, Transform, VisionDataset
from fluvial.vision.io import open_image as default_loader

__all__ = ["IMG_EXTENSIONS", "DatasetFolder", "ImageFolder", "default_loader"]

IMG_EXTENSIONS = ".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"


def _is_litter(name: str) -> bool:
    """Left by tools, such as `.ipynb_checkpoints` and the `._photo.jpg` of macOS."""
    return name.startswith(".") or name == "__MACOSX"


def _files_under(folder: str, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in ancestors:  # a link back up the tree
        return
    for entry in os.scandir(folder):
        if not _is_litter(entry.name):
            yield from _files_under(entry.path, (*ancestors, real)) if entry.is_dir() else [entry.path]


class DatasetFolder(VisionDataset):
    """Pairs of `loader(path)` and a class, for the files at any depth under each `root/CLASS`.

    Files are chosen by `extensions`, in either case, or by `is_valid_file`. Hidden files and folders are skipped.

    >>> import os, pathlib
    >>> os.makedirs("pets/cat")
    >>> _ = pathlib.Path("pets/cat/a.TXT").write_text("meow")
    >>> data = DatasetFolder("pets", os.path.getsize, extensions=(".txt",))
    >>> data.classes, data[0]
    (['cat'], (4, 0))
    """

    def __init__(
        self,
        root: Folder,
        loader: Callable[[str], Any],
        extensions: tuple[str, ...] | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(self.root, self.class_to_idx, extensions, is_valid_file, allow_empty)
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: Folder) -> tuple[list[str], dict[str, int]]:
        """The names of the subfolders in order, and the index of each. Override it to use only some."""
        classes = sorted(entry.name for entry in os.scandir(directory) if entry.is_dir() and not _is_litter(entry.name))
        if not classes:
            raise FileNotFoundError(f"{directory} has no class folders. Lay the files out as {directory}/CLASS/FILE.")
        return classes, {name: index for index, name in enumerate(classes)}

    @staticmethod
    def make_dataset(
        directory: Folder,
        class_to_idx: dict[str, int],
        extensions: str | tuple[str, ...] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """Each file's path and class, sorted by class, folder and name."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("DatasetFolder: pass exactly one of `extensions` and `is_valid_file`.")
        endings = tuple(map(str.lower, [extensions] if isinstance(extensions, str) else extensions or ()))
        is_wanted = is_valid_file or (lambda path: path.lower().endswith(endings))
        samples = []
        for name, index in sorted(class_to_idx.items()):
            folder = os.path.join(directory, name)
            paths = sorted(filter(is_wanted, _files_under(folder)), key=os.path.split) if os.path.isdir(folder) else []
            if not paths and not allow_empty:
                wanted = f"ends in one of {list(endings)}" if endings else "is valid"
                raise FileNotFoundError(f"No file in {folder} {wanted}. Remove it, or pass allow_empty=True.")
            samples += [(path, index) for path in paths]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._transform_each(self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """Pairs of an upright RGB image and its class, from files such as `root/dog/rex.jpg`.

    >>> import os
    >>> os.makedirs("photos/dog")
    >>> flow.vision.utils.save_image(flow.rand(1, 6, 8), "photos/dog/rex.jpg")
    >>> image, label = ImageFolder("photos")[0]
    >>> image.mode, image.size, label
    ('RGB', (8, 6), 0)
    """

    def __init__(
        self,
        root: Folder,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = IMG_EXTENSIONS if is_valid_file is None else None
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples


publish(globals())
