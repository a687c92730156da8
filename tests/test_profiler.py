"""The profiler names every kernel that runs, in every mode."""

import json
import threading

import pytest

import fluvial as flow
from fluvial.profiler import profile, record_function


def step(x):
    return flow.linalg.inv((x @ x).exp().tanh() + flow.eye(3))


@pytest.mark.parametrize(
    "function, expected",
    [
        (step, {"MatMul", "Exp", "Tanh", "Inverse"}),
        (flow.compile(step, static=True), {"MatMul", "Inverse"}),
    ],
)
def test_events_name_their_ops_and_nest(function, expected, tmp_path):
    function(x := flow.ones(3, 3))
    kernels = flow.compiler.kernel_count()
    with profile() as taken, record_function("twice"):
        function(x)
        (thread := threading.Thread(target=function, args=(x,))).start()
        thread.join()
    function(x)
    averages = {average.key: average for average in taken.key_averages(group_by_input_shape=True)}
    assert all(averages[name].count == 2 for name in expected) and flow.compiler.kernel_count() == kernels
    assert averages["MatMul"].input_shapes == [[3, 3], [3, 3]] and any("Exp" in key for key in averages)

    outer, *inner = taken.events()
    own = sum(event.cpu_time_total for event in inner if event.thread == outer.thread)
    assert outer.self_cpu_time_total == pytest.approx(outer.cpu_time_total - own) and 0 < own < outer.cpu_time_total
    assert len(taken.key_averages().table(sort_by="count", row_limit=2).splitlines()) == 4
    taken.export_chrome_trace(tmp_path / "trace.json")
    entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [entry["name"] for entry in entries] == [event.name for event in taken.events()]


def test_the_listing_shows_fused_groups_and_their_code():
    x = flow.ones(3)
    with profile() as taken:
        flow.compile(lambda: x.neg().abs())()
    assert taken.listing().startswith("Negate+Abs [[3]]: loops.")
    assert "fneg" in taken.listing("llvm") and len(taken.listing("assembly").splitlines()) > 9


def test_one_profile_at_a_time():
    with profile() as taken:
        with pytest.raises(RuntimeError, match="another profile"):
            profile().start()
        with pytest.raises(RuntimeError, match="no results yet"):
            taken.events()
