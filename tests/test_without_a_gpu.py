import subprocess
import sys

import pytest

import fluvial as flow

pytestmark = pytest.mark.skipif(flow.cuda.is_available(), reason="there is a GPU")


@pytest.mark.parametrize(
    "use",
    [
        lambda: flow.ones(1, device="cuda"),
        lambda: flow.nn.Linear(1, 1).cuda(),
        lambda: flow.zeros(2, pin_memory=True),
        lambda: flow.placement.all("cuda"),
        lambda: flow.cuda.FloatTensor([1]),
        lambda: flow.cuda.Stream(),
        lambda: flow.cuda.synchronize(),
        lambda: flow.cuda.get_device_name(),
    ],
)
def test_asking_for_one_says_what_to_install(use):
    with pytest.raises(RuntimeError, match="CUDA is not available: .*Install"):
        use()


def test_questions_are_answered():
    flow.cuda.empty_cache()
    assert not (flow.cuda.device_count() or flow.cuda.is_initialized() or flow.cuda.memory_allocated())


def test_cupy_is_optional():
    program = (
        "import sys, fluvial; assert 'cupy' not in sys.modules; sys.modules['cupy'] = None; fluvial.ones(1).cuda()"
    )
    assert "extra `cuda`" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_mixed_precision_in_a_graph_does_not_look_for_a_gpu(monkeypatch):
    monkeypatch.setattr("fluvial.backends.cuda.runtime.census", lambda: pytest.fail("that would import CuPy"))
    graph = flow.nn.Graph.trace(lambda x: x @ x)
    graph.config.enable_amp(dtype=flow.bfloat16)
    assert graph(flow.ones(2, 2)).dtype is flow.bfloat16
