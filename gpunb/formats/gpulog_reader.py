"""Reads gpunb's own log, which gpulog_writer.py writes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpunb.errors import LogError
from gpunb.formats.cells import index_in
from gpunb.formats.gpulog_status import ending_of, from_record
from gpunb.formats.gpulog_writer import FORMAT_VERSION, SIGNATURE
from gpunb.formats.model import ClockKind, CodeLine, Device, Ending, Mark, ProcessRow, RunInfo, Span
from gpunb.formats.parser import Context, Parser, Row, Sighting, Sink, check_width
from gpunb.formats.times import Stamp

if TYPE_CHECKING:
    from gpunb.formats.blocks import Bulk, Lines

_START = re.compile(rf"{SIGNATURE}(\d{{1,6}})\s*")
_CELLS = re.compile(r"(?:(?:[-+]?\d{1,30}(?:\.\d{1,30})?(?:e[-+]\d\d)?|-)(?:[ \t]+|$))*", re.ASCII)
_LAZY_RECORDS = ("#processes ", "#lines ")
_HOST = "#host"
_TIME = "YYYYMMDD HH:MM:SS.mmm"


class _Rows:
    """The layout of the sample rows, or of the host's."""

    def __init__(self, keys: tuple[str, ...], names: list[str], width: int) -> None:
        check_width(len(names))
        self.keys = keys
        self.names = [f"{name}_" if name in ("date", "time", "gpu") else name for name in names]
        self.model: str | None = None
        self.width = width


class GpulogParser(Parser):
    title = "gpunb"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._samples: _Rows | None = None
        self._host: _Rows | None = None
        self._sections = 0
        self._clock: ClockKind = "utc"
        self._time_text, self._stamp = "", Stamp(0, "utc")

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return _START.fullmatch(line) is not None

    def has_own_times(self) -> bool:
        return True

    def take(self, line: str) -> bool:
        if line.startswith(_LAZY_RECORDS):
            self.sink.processes.append(line)
        elif line.startswith(f"{_HOST} "):
            try:
                self._take_row(line, self._host, self.sink.host)
            except ValueError:
                self.context.drop()
        elif line.startswith("#"):
            with suppress(TypeError, KeyError, AttributeError, RecursionError, OverflowError):
                self._take_record(line)
        else:
            self._take_row(line, self._samples, self.sink.samples)
        return True

    def resembles_row(self, line: str) -> bool:
        return re.match(r"\s*[\d-]", line) is not None

    def _take_row(self, line: str, layout: _Rows | None, rows: list[Row]) -> None:
        is_host = layout is self._host
        date, time, cells = line.removeprefix(_HOST).split(None, 2)
        words = cells.split()
        if layout is None or not _CELLS.fullmatch(cells):
            raise ValueError(line)
        end = len(line.rstrip())
        # Columns have fixed widths, so a row that is merely shorter than the last one has lost its end.
        if self.context.is_cut and end != layout.width:
            raise ValueError(line)
        if layout.model and end < layout.width and _word_ends(line)[:-1] == _word_ends(layout.model)[:-1]:
            raise ValueError(line)
        gpu = 0 if is_host else index_in(words.pop(0))
        values = dict(
            zip(layout.names, map(float, ["nan" if word == "-" else word for word in words]), strict=True)
        )
        if math.isnan(values.get("elapsed", 0)) or (date == "-" and "elapsed" not in values):
            raise ValueError(line)
        rows.append(
            Row(self.context.line_number, None if date == "-" else self._when(date, time), gpu, values)
        )
        if layout.model is None and end == layout.width and line.isascii() and "\t" not in line:
            layout.model = line

    def _when(self, date: str, time: str) -> Stamp:
        if (text := f"{date} {time}") != self._time_text:
            stamp = self.context.calendar.parse(text)
            if not stamp or len(text) != len(_TIME):
                raise ValueError(text)
            self._time_text, self._stamp = text, stamp
        return Stamp(self._stamp.ms, self._clock)

    def _take_record(self, line: str) -> None:
        kind, _, text = line[1:].partition(" ")
        log = self.sink.log
        if start := _START.fullmatch(line):
            self._begin_section(int(start[1]))
        elif self.context.is_cut and not text.endswith("}"):
            return
        elif kind == "Date":
            self._samples = _Rows(("date", "time", "gpu"), text.split()[2:], len(line.rstrip()))
            self.context.layout_changes += 1
        elif kind == "host-columns":
            self._host = _Rows(("date", "time"), text.split(), len(f"{_HOST} {_TIME} {text.rstrip()}"))
            self.context.layout_changes += 1
        elif kind == "YYYYMMDD" and self._samples:
            log.units.update(zip(self._samples.names, _units(text)[2:], strict=False))
        elif kind == "host-units" and self._host:
            log.units.update(zip(self._host.names, _units(text), strict=False))
        elif kind in ("run", "device", "used", "note", "end", "span", "mark", "line", "peaks"):
            self._take_json(kind, json.loads(text))

    def _take_json(self, kind: str, content: dict[str, Any]) -> None:
        log = self.sink.log
        if kind == "run":
            log.info = from_record(RunInfo, content)
            self._clock = "local" if log.info.clock == "local" else "utc"
            self.context.layout_changes += 1
        elif kind == "device":
            device = from_record(Device, content)
            log.devices[self.sink.device(device.gpu).gpu] = device
        elif kind == "used":
            log.devices[content["gpu"]].used = from_record(Device, content).used
        elif kind == "note":
            log.note(str(content["text"]), bool(content.get("urgent")))
        elif kind == "span":
            span = from_record(Span, content)
            log.spans[span.id] = span
            if "peaks" in content:
                log.peaks[span.id] = _peaks(content["peaks"])
        elif kind == "mark":
            log.marks.append(from_record(Mark, content))
        elif kind == "line":
            code = from_record(CodeLine, content)
            log.code[code.id] = code
        elif kind == "peaks":
            log.peaks[None] = _peaks(content)
        else:
            log.ending, log.last_words = ending_of(content), from_record(Ending, content)

    def _begin_section(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise LogError(f"it has format version {version}, from a later gpunb. Run pip install -U gpunb")
        if self._sections:
            self.sink = Sink(self.context, self.title, None)
        self._sections += 1
        self.sink.log.is_exact = True
        self._samples = self._host = None
        self._clock = "utc"
        self.context.layout_changes += 1

    def take_many(self, lines: Lines) -> Bulk | None:
        import numpy as np

        from gpunb.formats.aligned import read_like
        from gpunb.formats.blocks import Bulk

        if not (self._samples and self._samples.model):
            return None
        handled, tables = np.zeros(len(lines), bool), []
        for layout, prefix in ((self._samples, ""), (self._host, _HOST)):
            if layout and layout.model:
                which, table = read_like(
                    layout.model, [*layout.keys, *layout.names], lines, self._clock, prefix
                )
                if "elapsed" in table.columns and (lacking := np.isnan(table.columns["elapsed"])).any():
                    which, table = which[~lacking], table.rows(~lacking)
                handled[which] = True
                tables.append(table)
        records = lines.starting_with(_LAZY_RECORDS)
        handled[records] = True
        return Bulk(handled, tables[0], tables[1] if tables[1:] else None, lines[records])


def _word_ends(line: str) -> list[int]:
    return [word.end() for word in re.finditer(r"\S+", line)]


def _units(text: str) -> list[str]:
    return ["" if word == "-" else word.replace("_", " ") for word in text.split()]


def _peaks(content: dict[str, float]) -> dict[int, float]:
    return {index_in(gpu): float(mib) for gpu, mib in content.items()}


def stretches_in(record: str) -> list[tuple[int, float, float]]:
    """Decode a `#lines` record to each line's id, start and end in milliseconds. A damaged one holds none."""
    found = []
    with suppress(ValueError, TypeError, KeyError, RecursionError, OverflowError):
        content = json.loads(record.partition(" ")[2]) if record.startswith("#lines ") else {}
        end = float(content["time"])
        for line, ms in content["stretches"]:
            start, end = end, end + abs(ms)
            if line and math.isfinite(end):
                found.append((int(line), start, end))
    return found


def sightings_in(record: str, clock: ClockKind) -> Iterator[Sighting]:
    """Decode a `#processes` line. A damaged one holds none."""
    kinds = (int | None, int, str | None, int | float | None, int | float | None, bool | None)
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        content = json.loads(record.partition(" ")[2]) if record.startswith("#processes ") else {}
        when = None if content["time"] is None else Stamp(float(content["time"]), clock)
        for row in content["rows"]:
            row = row[: len(kinds)]
            is_sane = all(
                abs(cell) < 2**48 for cell in (*row, content["time"]) if isinstance(cell, int | float)
            )
            if is_sane and all(map(isinstance, row, kinds)):
                yield Sighting(when, ProcessRow(*row))
