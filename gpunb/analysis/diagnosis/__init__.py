"""Why a run was slow, or died. The rules are heuristics, and prefer silence to a false alarm."""

import re
from collections.abc import Mapping

from gpunb.analysis.diagnosis import clocks, endings, memory, utilisation
from gpunb.analysis.diagnosis.case import Case
from gpunb.analysis.diagnosis.findings import Findings
from gpunb.analysis.diagnosis.thresholds import thresholds_with
from gpunb.analysis.facts import Facts
from gpunb.analysis.tally import joined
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
    whole = Case(facts, thresholds_with(overrides))
    case = _without_pauses_between_cells(whole)
    found = [finding for rule in _ANY_LENGTH for finding in rule(whole)]
    found += [finding for rule in _LONG_ENOUGH if case.is_long_enough for finding in rule(case)]
    if not case.is_long_enough:
        case.notes.append(
            f"The run is too short to judge: it has {case.samples} samples over {duration(case.seconds)}, and needs "
            f"{case.limits['min_samples']:g} over {duration(case.limits['min_seconds'])}."
        )
    return Findings(found, case.notes, facts.contents.is_simulated)


def _without_pauses_between_cells(case: Case) -> Case:
    """Under `%gpulog on`, the time that the user takes to think is not the job's."""
    spans = case.contents.spans
    is_cell = [
        depth == 0 and re.fullmatch(r"cell \d+", name) is not None
        for name, depth in zip(spans["name"], spans["depth"], strict=True)
    ]
    if not any(is_cell) or case.contents.windows is not None:
        return case
    windows = joined(spans["start"].to_numpy()[is_cell], spans["end"].to_numpy()[is_cell])
    return Case(Facts(case.contents.during(windows)), case.limits)
