"""The short table under a chart: a row a GPU."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpunb.analysis.tally import Totals
from gpunb.text import counted, duration, energy, printable
from gpunb.views.chart import Chart, Line

MOST_ROWS = 32


class Table(NamedTuple):
    caption: str
    headings: list[str]
    rows: list[tuple[Line, list[str]]]
    footnotes: list[str]


def _number(value: float, unit: str, decimals: int = 0) -> str:
    return "" if math.isnan(value) else f"{value:,.{decimals}f}{unit}"


def _against(value: float, ceiling: float, unit: str, decimals: int = 0) -> str:
    if math.isnan(value) or math.isnan(ceiling):
        return _number(value, unit, decimals)
    return f"{value:,.{decimals}f} of {round(ceiling, decimals):,.10g}{unit}"


def _memory(tally: Totals) -> str:
    return _against(tally.peak("fb"), tally.peak("fb_total"), " MiB") or _number(tally.peak("fb_pct"), "%")


_COLUMNS: dict[str, Callable[[Totals], str]] = {
    "Mean utilisation": lambda tally: _number(tally.mean("sm"), "%"),
    "Idle time": lambda tally: _number(tally.mean("idle"), "%"),
    "Peak memory": _memory,
    "Mean power": lambda tally: _number(tally.mean("pwr"), " W", int(tally.mean("pwr") < 10)),
    "Peak temperature": lambda tally: _number(tally.peak("temp"), " °C"),
    "Energy": lambda tally: "" if math.isnan(tally.joules) else energy(tally.joules),
}


def table_of(chart: Chart) -> Table:
    lines = chart.lines()
    gpus, hosts = (
        [line for line in lines if line.trace.gpu is not None],
        [line for line in lines if line.trace.gpu is None],
    )
    cells = [[cell(line.trace.tally()) for cell in _COLUMNS.values()] for line in gpus[:MOST_ROWS]]
    filled = [place for place in range(len(_COLUMNS)) if any(row[place] for row in cells)]
    rows = [
        (line, [line.label[-60:], line.detail[:60], *(row[place] or "n/a" for place in filled)])
        for line, row in zip(gpus, cells, strict=False)
    ]
    footnotes = (
        [f"And {counted(len(gpus) - MOST_ROWS, 'more GPU')}: see run.summary()."]
        if len(gpus) > MOST_ROWS
        else []
    )
    if any(line.is_muted for line in gpus):
        footnotes.append(
            f"This job used {_labels([line for line in gpus if not line.is_muted])} and no other."
        )
    footnotes += [text for line in hosts[:4] if (text := _host_line(line))]
    headings = ["", "", *(list(_COLUMNS)[place] for place in filled)]
    return Table(caption_of(chart, lines), headings, rows, footnotes)


def _labels(lines: list[Line]) -> str:
    return ", ".join(line.label[-60:] for line in lines) if len(lines) <= 8 else counted(len(lines), "GPU")


def _host_line(line: Line) -> str:
    tally = line.trace.tally()
    cpu = _against(tally.mean("cpu"), tally.peak("cpu_limit"), " cores busy", 1)
    ram = _against(tally.peak("ram"), tally.peak("ram_limit"), " MiB")
    figures = [text for text in (cpu, ram and f"peak memory {ram}") if text]
    return f"{line.label[-60:]}: {', '.join(figures)}." if figures else ""


def caption_of(chart: Chart, lines: list[Line]) -> str:
    start, end = chart.time_range()
    samples = max((line.trace.tally().samples for line in lines), default=0)
    seconds = max([end - start, *(line.trace.tally().seconds for line in lines)])
    facts = [
        (chart.name or "")[:200],
        "" if chart.status == "unknown" else chart.status,
        duration(seconds) + chart.assumption,
        counted(samples, "sample"),
        "simulated GPUs" if chart.is_simulated else "",
    ]
    return " · ".join(filter(None, facts))


def as_text(table: Table) -> str:
    grid = [list(map(printable, row)) for row in (table.headings, *(cells for _, cells in table.rows))]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    body = [
        "  ".join(
            f"{cell:{'<' if place < 2 else '>'}{width}}"
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
            if width
        )
        for row in (grid if table.rows else [])
    ]
    return "\n".join([printable(table.caption), *body, *map(printable, table.footnotes)])
