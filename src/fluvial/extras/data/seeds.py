"""Random numbers that depend only on a seed and a position, so that they can be resumed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

import fluvial as flow
from fluvial import nn
from fluvial.extras.data import checks
from fluvial.extras.data.exchange import array_of

_VERSION = 1


def given_seed(caller: str, seed: int | None) -> int | None:
    """OneFlow writes None as -1 too."""
    return None if seed is None or checks.whole(caller, "the seed", seed, -1) == -1 else int(seed)


def new_seed(is_shared: bool) -> int:
    """A draw from the default generator. For a shared one, every rank calls this."""
    where: dict[str, Any] = {"device": "cpu"}
    if is_shared and flow.env.get_world_size() > 1:
        where = {"placement": flow.placement.all("cpu"), "sbp": flow.sbp.broadcast}
    return int(array_of(flow.randint(2**62, (), **where)))


def random_at(*key: int) -> np.random.RandomState:
    """NumPy promises that this class, unlike `Generator`, gives the same numbers in every release."""
    return np.random.RandomState(np.random.PCG64(key))


class Resumable(nn.Module):
    """A module whose state dict has its seed and its count of batches."""

    _seed: int | None
    _batches = 0

    def _settings(self) -> dict[str, Any]:
        """What gives a count of batches its meaning."""
        return {}

    def get_extra_state(self) -> dict[str, Any]:
        return {"version": _VERSION, "settings": self._settings(), "seed": self._seed, "batches": self._batches}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self._check_state(state)
        self._seed, self._batches = state["seed"], state["batches"]

    def _check_state(self, state: Mapping[str, Any]) -> None:
        name = type(self).__name__
        if state["version"] != _VERSION:
            raise ValueError(f"it has version {state['version']}, but this fluvial reads {_VERSION}. Upgrade fluvial")
        saved, own = dict(state["settings"]), self._settings()
        for key in sorted(saved.keys() | own.keys()):
            if saved.get(key) != own.get(key):
                raise ValueError(f"it has {key}={saved.get(key)}, not {own.get(key)}. Make {name} as it was then")
        checks.whole(name, "batches", state["batches"], 0)
        if state["seed"] is not None:
            checks.whole(name, "seed", state["seed"], 0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Checks first, so that a state dict that does not fit changes no module."""
        if (key := prefix + "_extra_state") in state_dict:
            try:
                self._check_state(state_dict[key])
            except (LookupError, TypeError, ValueError) as fault:
                rest[-1].append(f"{key} is not a position of this {type(self).__name__}: {fault}.")
        super()._load_from_state_dict(state_dict, prefix, *rest)
