"""From a survey to a plan, and a step that follows the plan."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributed.advice import Advisor
from fluvial.distributed.layout import Layout, MeshSbp, layout_of
from fluvial.distributed.plans import Plan
from fluvial.distributed.sbp import broadcast
from fluvial.distributed.signatures import Signature, all_signatures, pieces_match
from fluvial.parallel.automatic.problem import Port, Prices, Problem
from fluvial.parallel.automatic.survey import Names, Survey
from fluvial.parallel.zero import lay_out

_MEMORY_PRICES = [4.0**power for power in range(-4, 6)]


class Settings(NamedTuple):
    arithmetic_price: float = 0.05
    message_price: float = 0
    memory_limit: int | None = None
    overrides_pins: bool = False


class Decision(NamedTuple):
    signatures: Sequence[Signature]
    kept: Sequence[MeshSbp]  # the layouts of the results


class StepPlan(NamedTuple):
    decisions: dict[Hashable, Decision]
    overrides_pins: bool
    report: str


def plan_step(
    step: Callable[[], object], parameters: Mapping[str, Tensor], micro_batches: int, settings: Settings
) -> StepPlan:
    """Choose the layouts of `step`'s ops, and give the global `parameters` theirs. Every rank finds the same plan."""
    shown = {name: parameter for name, parameter in parameters.items() if parameter.is_global}
    free = [x for x in shown.values() if settings.overrides_pins or set(x.sbp) == {broadcast}]
    survey = Survey(free, micro_batches, settings.overrides_pins)
    survey.run(step)
    problem = survey.problem
    _solve_within_memory(problem, settings)
    for parameter, port in survey.parameters:
        if port.sbp() != layout_of(parameter).sbp:
            lay_out(parameter, Layout(parameter.placement, port.sbp()))

    decisions = {}
    for name, choice in survey.ops.items():
        ports = [Port(choice, True, number) for number in range(len(choice.picked[0].results))]
        decisions[name] = Decision(choice.picked, [survey.keepers.get(port, port).sbp() for port in ports])
    return StepPlan(decisions, settings.overrides_pins, _report(problem, shown, micro_batches))


def _solve_within_memory(problem: Problem, settings: Settings) -> None:
    """Memory is free until the plan does not fit. Then its price rises until the plan does."""
    for price in 0, *_MEMORY_PRICES:
        problem.solve(Prices(settings.arithmetic_price, settings.message_price, price))
        if settings.memory_limit is None or problem.memory() <= settings.memory_limit:
            return
    raise RuntimeError(
        f"enable_auto_parallel: the leanest plan holds {problem.memory():,.0f} bytes on a rank, but `memory_limit` is"
        f" {settings.memory_limit:,}. Raise that, or use more ranks or more accumulation steps."
    )


def _report(problem: Problem, parameters: Mapping[str, Tensor], micro_batches: int) -> str:
    rows = [(name, str(list(x.shape)), ", ".join(map(str, x.sbp))) for name, x in parameters.items()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip().replace("fluvial.sbp.", "") for row in rows]
    own, whole = problem.arithmetic()
    summary = (
        f"By the cost model, the ranks send {problem.communication() * micro_batches:,.0f} bytes in a step. Each does"
        f" {own / whole if whole else 1:.0%} of the large products, and holds {problem.memory():,.0f} bytes."
    )
    return "\n".join([*lines, summary])


class Steering(Advisor):
    """Makes one trace of the step follow its plan. An op that the plan does not fit chooses for itself."""

    def __init__(self, plan: StepPlan) -> None:
        self.decisions, self.overrides_pins, self.names = plan.decisions, plan.overrides_pins, Names()
        # Other recordings skip the ops of fragments that they have met, which may differ from rank to rank.
        self.recorder = state.recorder if state.recorder is not None and state.recorder.is_static else None

    def revise(self, call: Call, plan: Plan) -> Plan:
        if self.recorder is None or state.recorder is not self.recorder:
            return plan
        decision, mesh = self.decisions.get(self.names.next_for(call)), plan.placement._mesh
        if decision is None or len(decision.signatures) != len(mesh):
            return plan
        for signature, usual in zip(decision.signatures, plan.signatures):
            if signature != usual and signature not in all_signatures(call, 1):
                return plan
        return Plan(call, *decision) if pieces_match(call, decision.signatures, mesh) else plan
