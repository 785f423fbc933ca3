"""`nvidia-smi dmon` and `pmon`, of any era and with any flags: the columns go by the header."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from gpunb.formats.cells import cannot_be_cut, factor, index_in, is_placeholder
from gpunb.formats.model import ClockKind, ProcessRow
from gpunb.formats.parser import Context, Parser, check_width
from gpunb.formats.times import Stamp
from gpunb.measurements import describe

if TYPE_CHECKING:
    from gpunb.formats.blocks import Bulk, Lines

_GAP = r"[\s,;\"]+"
_HEADER = re.compile(rf"[\s\"]*#\s*(?:date{_GAP})?(?:time{_GAP})?gpu{_GAP}[a-z]", re.IGNORECASE)
_UNITS = re.compile(rf"[\s\"]*#\s*(?:yyyymmdd{_GAP})?(?:hh:mm:ss{_GAP})?idx\b", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d{1,15}(?:[.,]\d{1,15})?", re.ASCII)
_ROW_LIKE = re.compile(r"(?:[\d\s:.,;\"-]|\^C)+", re.ASCII)
_RENAMED = {"gtemp": "temp", "elapsed": "elapsed_"}
_ALWAYS_THERE = {
    "pwr",
    "temp",
    "gtemp",
    "sm",
    "mclk",
    "pviol",
    "fb",
    "sbecc",
    "rxpci",
    "pid",
    "gract",
    "smutil",
}


def _word_ends(line: str) -> list[int]:
    return [word.end() for word in re.finditer(r"[^\s#]+", line)]


def _header_names(line: str) -> list[str]:
    names = re.split(_GAP, line.replace("#", " ").lower().strip(' \t,;"')) if _HEADER.match(line) else []
    return names if _ALWAYS_THERE.intersection(names) else []


class _Monitor(Parser):
    """What dmon and pmon share: two header lines, and rows that start with the time and the GPU."""

    vendor = "NVIDIA"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._header = self._units_line = ""
        self._names: list[str] = []
        self._delimiter: str | None = None
        self._time_text = ""
        self._stamp: Stamp | None = None

    def has_own_times(self) -> bool:
        return "time" in self._names

    def header(self) -> list[str]:
        return [self._header, self._units_line]

    def take(self, line: str) -> bool:
        if "#" not in line[:8]:
            return self._take_row(line)
        if line in (self._header, self._units_line):
            return True
        if self.context.is_cut:
            return bool(self._names)
        if _UNITS.match(line):
            units = self._cells(line.replace("#", " ", 1))
            if len(units) == len(self._names):
                self._units_line = line
                self._take_units(units)
            return len(units) == len(self._names)
        if not self.recognises(line, self.context):
            return False
        names = [_RENAMED.get(name, name) for name in _header_names(line)]
        check_width(len(names))
        if len(set(names)) < len(names):
            return False  # Two headers have run into each other.
        self._header, self._units_line, self._names = line, "", names
        self._delimiter = next((mark for mark in ",;" if mark in line.rstrip(",; ")), None)
        self.context.layout_changes += 1
        self._begin_table()
        return True

    def _begin_table(self) -> None:
        pass

    def _take_units(self, units: list[str]) -> None:
        pass

    def _take_row(self, line: str) -> bool:
        raise NotImplementedError

    def _cells(self, line: str) -> list[str]:
        line = line.replace("^C", "  ")
        if not self._delimiter:
            return line.replace('"', " ").rstrip(",; ").split()
        cells = [cell.strip(' \t"') for cell in line.split(self._delimiter)]
        return cells[: len(self._names)] if not any(cells[len(self._names) :]) else cells

    def _when_and_gpu(self, cells: list[str]) -> tuple[Stamp | None, int]:
        place = self._names.index("gpu")
        if self.has_own_times() and (text := " ".join(cells[:place])) != self._time_text:
            stamp = self.context.calendar.parse(text)
            if stamp is None or not (self._delimiter or re.search(r"\d\d:\d\d:\d\d", text)):
                raise ValueError(text)
            self._time_text, self._stamp = text, stamp
        return self._stamp if self.has_own_times() else None, index_in(cells[place])


def _has_overflowed(line: str, ends: list[int], usual: list[int]) -> bool:
    """Tell whether a row is out of line only because a number is too long for its column."""
    place = next(
        (place for place, (end, expected) in enumerate(zip(ends, usual, strict=False)) if end != expected), 0
    )
    return place > 0 and ends[place] > usual[place] and line[ends[place - 1] + 1] != " "


def _number(cell: str) -> float:
    if _NUMBER.fullmatch(cell):
        return float(cell.replace(",", "."))
    if cell == "-" or is_placeholder(cell):
        return math.nan
    raise ValueError(cell)


class DmonParser(_Monitor):
    title = "nvidia-smi dmon"

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        names = _header_names(line)
        return bool(names) and "pid" not in names

    def _begin_table(self) -> None:
        self._first_value = self._names.index("gpu") + 1
        self._ends = _word_ends(self._header)
        """Where each cell of a whole row ends."""
        self._previous_ends: list[int] = []
        self._model: str | None = None
        self._scales: dict[str, float] = {}

    def _take_units(self, units: list[str]) -> None:
        for name, written in list(zip(self._names, units, strict=True))[self._first_value :]:
            written = written.removeprefix("GPM:")
            self.sink.log.units[name] = written
            if (scale := factor(written, describe(name, written).unit)) not in (None, 1):
                self._scales[name] = scale or 1
        self.context.layout_changes += bool(self._scales)

    def _take_row(self, line: str) -> bool:
        cells = self._cells(line)
        if len(cells) != len(self._names) or not cells:
            return False
        when, gpu = self._when_and_gpu(cells)
        first = self._first_value
        values = dict(zip(self._names[first:], map(_number, cells[first:]), strict=True))
        if not self._is_whole(line, cells):
            return False
        for name, scale in self._scales.items():
            values[name] *= scale
        self.sink.sample(gpu, values, when)
        return True

    def _is_whole(self, line: str, cells: list[str]) -> bool:
        """Tell a row from one that has lost its end, and from a line of the job's own numbers."""
        if self._model and len(line.rstrip()) == self._ends[-1]:
            return True
        if not self._delimiter:
            ends, first = _word_ends(line), self._first_value - 1
            if ends == self._previous_ends and "   " in line.strip() and not self._model:
                self._ends = ends  # These rows line up with each other, if not with their header.
            self._previous_ends = ends
            if ends[first:] == self._ends[first:]:
                self._model = line if re.fullmatch(r"[0-9 :.-]+", line) else None
                return True
            if ends[first:-1] == self._ends[first:-1] and ends[-1] < self._ends[-1] and len(ends) > first + 2:
                return False
            if (
                self._model
                and "^C" not in line
                and not _has_overflowed(line, ends[first:], self._ends[first:])
            ):
                return False
        last = cells[-1]
        if not self.context.is_cut:
            return True
        return (
            (line[-1].isspace() and bool(last))
            or last == "-"
            or cannot_be_cut(last, describe(self._names[-1]).unit)
        )

    def resembles_row(self, line: str) -> bool:
        start = _ROW_LIKE.match(line)
        if not self._names:
            return False
        if not start or not re.search(r"\d", start[0]) or re.search(r"\d\.\d", start[0]):
            return self._ends_like_row(line)
        # A job's own numbers seldom line up with the columns.
        is_in_line = (
            not self._model or _word_ends(start[0])[:1] == _word_ends(self._model)[:1] or self.context.is_cut
        )
        is_long = len(start[0].split()) >= min(4, len(self._names) - 1)
        return (is_in_line and (is_long or start.end() == len(line))) or (
            start.end() < len(line) and self._ends_like_row(line)
        )

    def _ends_like_row(self, line: str) -> bool:
        cells = line.split()[self._first_value - 1 - len(self._names) :]
        return len(cells) > 2 and all(cell == "-" or cell.isdigit() for cell in cells) and "  " in line

    def take_many(self, lines: Lines) -> Bulk | None:
        import numpy as np

        from gpunb.formats.aligned import read_like
        from gpunb.formats.blocks import Bulk

        if not self._names or not self._model:
            return None
        clock: ClockKind = (
            "counted" if "time" not in self._names else "local" if "date" in self._names else "daily"
        )
        which, table = read_like(self._model, self._names, lines, clock)
        for name, scale in self._scales.items():
            table.columns[name] *= scale
        handled = np.zeros(len(lines), bool)
        handled[which] = True
        others = np.flatnonzero(~handled)
        for header in filter(None, (self._header, self._units_line)):
            handled[others[lines[others].equal_to(header)]] = True
        return Bulk(handled, table)


class PmonParser(_Monitor):
    title = "nvidia-smi pmon"

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return "pid" in _header_names(line)

    def _take_row(self, line: str) -> bool:
        cells, count = self._cells(line), len(self._names)
        if len(cells) < count or not count:
            return False
        when, gpu = self._when_and_gpu(cells)
        row = dict(zip(self._names, [*cells[: count - 1], " ".join(cells[count - 1 :])], strict=True))
        if not re.fullmatch(r"-|[CGM](?:\+[CGM])*", row.get("type", "-"), re.IGNORECASE):
            return False
        fb, sm = (_number(row.get(name, "-")) for name in ("fb", "sm"))
        if self.context.is_cut and self._names[-1] != "command":
            return False
        if row["pid"] != "-":
            self.sink.process(ProcessRow(gpu, index_in(row["pid"]), row.get("command"), fb, sm), when)
        self.sink.device(gpu)
        return True

    def resembles_row(self, line: str) -> bool:
        start = _ROW_LIKE.match(line)
        is_long = start and self._names and len(start[0].split()) > self._names.index("gpu") + 1
        return bool(
            start and is_long and (self._delimiter or "  " in line) and not re.search(r"\d[.,-]\d", start[0])
        )
