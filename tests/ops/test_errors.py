"""Each row's bad calls, and that no public op lacks a row."""

import collections
import inspect

import pytest
import torch

import fluvial as flow
from tests.ops.checks import for_ops, leaves, noting
from tests.ops.rows import NAMESPACES, namespace
from tests.ops.table import NOT_OPS, OPS

pytestmark = pytest.mark.filterwarnings("ignore")


def raised_by(op, sample, library):
    with pytest.raises(Exception) as caught:
        leaves(op.bound(sample, library)(*sample.tensors(library)))
    return caught.value


def assert_names_the_op(error, op):
    """Python's own complaints about a call's arguments start with the name too."""
    assert str(error).startswith(
        (f"{op.short_name.strip('_') if '__' in op.name else op.short_name}:", f"{op.short_name}()")
    )


@for_ops(where=lambda op: op.bad and op.owner != "extras")
def test_bad_calls_raise_what_pytorch_raises(op):
    for sample in op.bad:
        with noting(sample):
            got, expected = raised_by(op, sample, flow), raised_by(op, sample, torch)
            assert isinstance(got, RuntimeError if isinstance(expected, RuntimeError) else type(expected)), (
                got,
                expected,
            )
            assert_names_the_op(got, op)


@for_ops(where=lambda op: op.bad and op.owner == "extras")
def test_bad_calls_of_extras_raise_ordinary_errors(op):
    for sample in op.bad:
        with noting(sample):
            error = raised_by(op, sample, flow)
            assert isinstance(error, RuntimeError | ValueError | IndexError | TypeError)
            assert_names_the_op(error, op)


@for_ops(where=lambda op: op.refused)
def test_unsupported_options_are_refused(op):
    for sample in op.refused:
        with noting(sample):
            error = raised_by(op, sample, flow)
            assert isinstance(error, NotImplementedError)
            assert_names_the_op(error, op)


def test_every_public_op_has_a_row():
    """One function may have several names, and then needs only one row."""
    covered = {op.name for op in OPS} | {f"Tensor.{op.name}" for op in OPS}
    covered |= {f"Tensor.{op.in_place_name}" for op in OPS} | NOT_OPS
    names = collections.defaultdict(set)
    for owner in NAMESPACES:
        for name, member in inspect.getmembers(namespace(flow, owner), inspect.isfunction):
            if not name.startswith("_"):
                names[member].add(f"{owner}.{name}".lstrip("."))
    assert [sorted(spellings) for spellings in names.values() if not spellings & covered] == []
