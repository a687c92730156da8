"""docs/from-oneflow.md maps each name of OneFlow 0.4 to something that exists."""

import operator
import re
from pathlib import Path

import pytest

import fluvial as flow

PAGE = (Path(__file__).parents[2] / "docs/from-oneflow.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (`.*?) \| (`.*?) \|", PAGE.partition("## The names of OneFlow 0.4")[2], re.MULTILINE)
SPELLINGS = [(old, re.findall(r"`flow\.(.+?)`", new)) for names, new in ROWS for old in re.findall("`(.+?)`", names)]


def test_each_old_name_is_listed_once():
    assert len(SPELLINGS) == len(dict(SPELLINGS)) == 264


@pytest.mark.parametrize("old,spellings", SPELLINGS, ids=dict(SPELLINGS))
def test_a_spelling_resolves(old, spellings):
    found = [operator.attrgetter(new.replace("*", old.rpartition(".")[2]))(flow) for new in spellings]
    assert found and all(map(callable, found))


def test_the_pages_other_names_resolve():
    names = re.findall(r"`flow\.([\w.]*\w)`", PAGE)
    assert all(operator.attrgetter(name)(flow) is not None for name in names)
