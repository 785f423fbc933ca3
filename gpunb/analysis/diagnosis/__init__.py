"""Why a run was slow, or died. The rules are heuristics, and prefer silence to a false alarm."""

from collections.abc import Mapping

from gpunb.analysis.diagnosis import clocks, endings, memory, utilisation
from gpunb.analysis.diagnosis.case import Case
from gpunb.analysis.diagnosis.findings import Findings
from gpunb.analysis.diagnosis.thresholds import thresholds_with
from gpunb.analysis.facts import Facts
from gpunb.text import duration

# Most important first. These two groups need no more than a moment of samples, and a long enough run.
_ANY_LENGTH = (endings.died, memory.out_of_memory)
_LONG_ENOUGH = (
    clocks.throttled,
    clocks.straggler,
    utilisation.starved,
    memory.growth,
    memory.pressure,
    utilisation.unused,
    memory.shared,
    endings.gaps,
)


def diagnose(facts: Facts, overrides: Mapping[str, float]) -> Findings:
    case = Case(facts, thresholds_with(overrides))
    rules = _ANY_LENGTH + _LONG_ENOUGH if case.is_long_enough else _ANY_LENGTH
    if not case.is_long_enough:
        case.notes.append(
            f"The run is too short to judge: it has {case.samples} samples over {duration(case.seconds)}, and needs "
            f"{case.limits['min_samples']:g} over {duration(case.limits['min_seconds'])}."
        )
    return Findings(
        [finding for rule in rules for finding in rule(case)], case.notes, facts.contents.is_simulated
    )
