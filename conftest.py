import numpy as np
import pytest

import fluvial


@pytest.fixture(autouse=True)
def _names_for_doctests(doctest_namespace):
    doctest_namespace.update(flow=fluvial, np=np)
    fluvial.manual_seed(0)
