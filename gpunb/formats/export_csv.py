"""The CSV that `run.save` writes: the columns of `run.df`."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from gpunb.formats import delimited
from gpunb.formats.cells import index_in, number_and_unit
from gpunb.formats.parser import Context, Parser, Sink, check_width
from gpunb.measurements import CATALOGUE

if TYPE_CHECKING:
    from gpunb.formats.blocks import Bulk, Lines

KEYS = ("timestamp", "elapsed", "worker", "gpu")
SIMULATED = "simulated"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def as_text_cell(text: str) -> str:
    """Keep a spreadsheet from running `text` as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def _from_text_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


class ExportParser(Parser):
    title = "gpunb CSV"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._names: list[str] = []
        self._delimiter = ","
        self._sinks: dict[str, Sink] = {}
        self._time_model = ""
        self._has_decimal_commas = False

    @classmethod
    def recognises(cls, line: str, context: Context) -> bool:
        return "elapsed" in (lowered := line.lower()) and set(KEYS) <= set(
            re.split(r'[ "]*(?:[,;\t]|$)[ "]*', f",{lowered}")
        )

    def has_own_times(self) -> bool:
        return True

    def take(self, line: str) -> bool:
        if self.recognises(line, self.context):
            self._delimiter = delimited.delimiter_of(line)
            names = delimited.trimmed(delimited.split(line, self._delimiter))
            self._names = [_from_text_cell(name).lower() for name in names]
            check_width(len(names))
            self.context.layout_changes += 1
            return True
        cells = delimited.trimmed(delimited.split(line, self._delimiter), len(self._names))
        row = dict(zip(self._names, cells, strict=True))
        if not set(KEYS) <= row.keys() or (
            self.context.is_cut and not line.endswith('"') and cells[-1] != "0"
        ):
            return False
        time, worker, gpu = (
            row.pop("timestamp"),
            _from_text_cell(row.pop("worker")),
            index_in(re.sub(r"[.,]0+$", "", row.pop("gpu"))),
        )
        is_simulated = row.pop(SIMULATED, "").lower() == "true"
        when = self.context.calendar.parse(time)
        self._has_decimal_commas |= self._delimiter != "," and any(
            re.fullmatch(r"\d+,\d+", cell) for cell in cells
        )
        values = {name: self._value(name, cell) for name, cell in row.items() if name}
        if math.isnan(values["elapsed"]) or (time and not when):
            return False
        self._switch_to(worker)
        self._time_model, self.sink.log.info.simulated = time, is_simulated
        self.sink.sample(gpu, values, when)
        return True

    def _value(self, name: str, cell: str) -> float:
        try:
            return self._number(cell)
        except ValueError:
            if name in CATALOGUE or name == "elapsed":
                raise
            return math.nan  # A column of remarks that someone added.

    def _number(self, cell: str) -> float:
        number, unit = number_and_unit(cell, self._delimiter != ",", whole=self._has_decimal_commas)
        if unit:
            raise ValueError(cell)
        return number

    def _switch_to(self, worker: str) -> None:
        if worker not in self._sinks:
            self._sinks[worker] = Sink(self.context, self.title, None) if self._sinks else self.sink
            self._sinks[worker].log.info.worker, self._sinks[worker].log.is_exact = worker, True
            self._sinks[worker].log.info.clock = "counted"
        self.context.layout_changes += self._sinks[worker] is not self.sink
        self.sink = self._sinks[worker]

    def resembles_row(self, line: str) -> bool:
        return re.match(r"[\d\",;]", line) is not None

    def take_many(self, lines: Lines) -> Bulk | None:
        import numpy as np

        from gpunb.formats.blocks import CLOCKS, Bulk, Table
        from gpunb.formats.delimited_bulk import CellReader, cells_of, times_like

        count = len(self._names)
        which, cells = cells_of(lines, self._delimiter, count)
        if not self._sinks or not len(which) or self._delimiter != ",":
            return None
        text = {name: cells[place] for place, name in enumerate(self._names) if name not in (SIMULATED, "")}
        model, own_worker = self._time_model, {as_text_cell(self.sink.log.info.worker): 0.0}
        times = text.pop("timestamp")
        ms = times_like(model, times) if model else CellReader({"": math.nan}.__getitem__).column(times)
        worker = CellReader(own_worker.__getitem__).column(text.pop("worker"))
        gpu = CellReader(index_in).column(text.pop("gpu"))
        numbers = CellReader(self._number)
        columns = {name: numbers.column(column) for name, column in text.items()}
        is_good = ~np.isinf([ms, worker, gpu, *columns.values()]).any(axis=0) & ~np.isnan(columns["elapsed"])
        clocks = np.full(len(which), CLOCKS.index("utc" if "+" in model else "local" if model else "counted"))
        handled = np.zeros(len(lines), bool)
        handled[which[is_good]] = True
        table = Table(lines.numbers[which], ms, clocks, np.where(is_good, gpu, 0).astype(np.int64), columns)
        return Bulk(handled, table.rows(is_good))
