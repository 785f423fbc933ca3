"""A source over a tool that prints one snapshot and ends."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpunb.formats.model import ProcessRow
from gpunb.formats.parser import Context, Parser, Sighting, Sink
from gpunb.measurements import CATALOGUE, with_fullness
from gpunb.sources import tools
from gpunb.sources.base import Readings, Source, Unavailable, Wish
from gpunb.sources.selection import Candidate, Variables, choose

SNAPSHOT_SECONDS = 4.0


class Way(NamedTuple):
    command: Sequence[str]
    parser: type[Parser]

    def run(self, seconds: float) -> tuple[Sink, str]:
        """Return what the tool's output holds, and what to say if that is nothing."""
        name, parser, context = Path(self.command[0]).name, None, Context()
        try:
            lines = tools.output_of(self.command, seconds)
        except TimeoutError:
            return Sink(context, name, None), f"{name} did not answer in time"
        except OSError as error:
            return Sink(context, name, None), f"{name} could not be run ({error.strerror})"
        for line in lines:
            parser = parser or (self.parser(context) if self.parser.recognises(line, context) else None)
            if parser:
                tools.offer(parser, line)
        if parser:
            parser.finish()
        said = next((f" (it says: {tools.quoted(line)})" for line in lines if line.strip(" =+-")), "")
        return parser.sink if parser else Sink(context, name, None), f"{name} gave no readings{said}"


def first_that_works(ways: Sequence[Way], wish: Wish) -> tuple[Way, Sink]:
    reasons = []
    # A second round forgives a tool one bad answer.
    for way in (*ways, *ways):
        if (seconds := wish.patience.seconds_left()) > 0:
            sink, reason = way.run(seconds)
            if sink.samples:
                return way, sink
            reasons.append(reason)
    raise Unavailable(next(iter(reasons), f"there was no time left to try {Path(ways[0].command[0]).name}"))


def processes_in(sink: Sink, gpus: Sequence[int]) -> dict[int, list[ProcessRow]]:
    """Sort a tool's processes by GPU. An empty list may be a failure, so it tells nothing."""
    found: dict[int, list[ProcessRow]] = {gpu: [] for gpu in gpus}
    for row in (entry.process for entry in sink.processes if isinstance(entry, Sighting)):
        if isinstance(row.gpu, int) and row.gpu in found:
            found[row.gpu].append(row._replace(fb=None if row.fb is None or math.isnan(row.fb) else row.fb))
    return found if any(found.values()) else {}


class SnapshotSource(Source):
    is_slow = True

    def __init__(
        self, way: Way, first: Sink, wish: Wish, variables: Variables, candidates: Sequence[Candidate] = ()
    ) -> None:
        self.name, self._way, self._note = Path(way.command[0]).name, way, wish.note
        known = first.log.devices
        candidates = candidates or [
            Candidate(gpu, _ids(device.uuid)) for gpu, device in sorted(known.items())
        ]
        self.devices = [
            found.apply_to(known[gpu]) for gpu, found in choose(candidates, wish, variables).items()
        ]
        self._latest, self._is_fresh = first, True
        readings = self._readings()
        present = {name for row in first.samples for name in with_fullness(dict(row.values))}
        self.columns = [name for name in CATALOGUE if name in present]
        for device in self.devices:
            device.fb_total = readings[device.gpu].get("fb_total")
        for note in first.log.notes:
            wish.note(note.text)

    def read(self) -> Readings:
        if not self._is_fresh and self.devices:
            self._latest, reason = self._way.run(SNAPSHOT_SECONDS)
            if not self._latest.samples:
                # What the tool says differs each time, and one note is enough.
                self._note(f"{reason.partition(' (')[0]} at times, so the log has gaps.", urgent=True)
        self._is_fresh = False
        return self._readings()

    def _readings(self) -> Readings:
        found = {row.gpu: row.values for row in self._latest.samples}
        return {device.gpu: known_values(found.get(device.gpu, {})) for device in self.devices}

    def processes(self) -> dict[int, list[ProcessRow]]:
        return processes_in(self._latest, [device.gpu for device in self.devices])


def known_values(values: dict[str, float]) -> dict[str, float]:
    return with_fullness({name: value for name, value in values.items() if not math.isnan(value)})


def _ids(uuid: str | None) -> tuple[str, ...]:
    # ROCR_VISIBLE_DEVICES writes the unique id 0x1f as GPU-000000000000001f.
    return (uuid, f"GPU-{uuid.removeprefix('0x'):0>16}") if uuid else ()
