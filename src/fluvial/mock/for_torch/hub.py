"""`torch.hub`'s downloads of weights, into PyTorch's own cache folder."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from tqdm import tqdm

import fluvial as flow
from fluvial.mock.registry import add, refuse
from fluvial.serialization import drafts

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_chosen_folder: list[str] = []


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"))


def get_dir() -> str:
    return _chosen_folder[0] if _chosen_folder else os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    _chosen_folder[:] = [os.path.expanduser(d)]


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    with drafts.replacing(dst) as draft, urllib.request.urlopen(url, timeout=60) as source, open(draft, "w+b") as file:
        size = int(source.headers.get("Content-Length", 0)) or None
        with tqdm.wrapattr(source, "read", size, disable=None if progress else True) as counted:
            shutil.copyfileobj(counted, file)
        if size not in (None, file.tell()):
            raise OSError(f"download_url_to_file: {url} ended after {file.tell()} of {size} bytes.")
        file.seek(0)
        if hash_prefix and not (digest := hashlib.file_digest(file, "sha256").hexdigest()).startswith(hash_prefix):
            raise RuntimeError(f"download_url_to_file: the hash of {url} is {digest}, not {hash_prefix}...")


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    path = Path(model_dir or Path(get_dir(), "checkpoints"), file_name or os.path.basename(urlparse(url).path))
    if not path.exists():
        drafts.make_folders(path.parent)
        found = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, str(path), found and found[1], progress)
    return flow.load(path, map_location, weights_only=weights_only)


add("torch.hub", _get_torch_home, download_url_to_file, get_dir, load_state_dict_from_url, set_dir, urlparse)
add("torch.hub", HASH_REGEX=HASH_REGEX)
refuse("torch.hub", "clone the repository, and import its hubconf.py.", "help list load")
add("torch.utils.model_zoo", load_url=load_state_dict_from_url)
