"""PyTorch has a module for each distribution, and much code imports from those: `distributions.normal.Normal`."""

from __future__ import annotations

import re
import sys
import types
from typing import Any

from fluvial.distributions.distribution import Distribution
from fluvial.distributions.relaxed import ExpRelaxedCategorical, LogitRelaxedBernoulli

_IRREGULAR = {
    "Distribution": None,
    "ExponentialFamily": "exp_family",
    "ExpRelaxedCategorical": "relaxed_categorical",
    "FisherSnedecor": "fishersnedecor",
    "LogitRelaxedBernoulli": "relaxed_bernoulli",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "OneHotCategoricalStraightThrough": "one_hot_categorical",
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "StudentT": "studentT",
}


def add_module_aliases(namespace: dict[str, Any]) -> None:
    public = [value for value in namespace.values() if isinstance(value, type) and issubclass(value, Distribution)]
    for kind in *public, ExpRelaxedCategorical, LogitRelaxedBernoulli:
        if name := _IRREGULAR.get(kind.__name__, re.sub("(?<=.)([A-Z])", r"_\1", kind.__name__).lower()):
            path = f"{namespace['__name__']}.{name}"
            namespace[name] = sys.modules.setdefault(path, types.ModuleType(path))
            setattr(namespace[name], kind.__name__, kind)
