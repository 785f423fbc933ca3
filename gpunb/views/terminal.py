"""A chart as text, for a terminal over ssh."""

import math

import numpy as np

from gpunb.text import printable
from gpunb.views.chart import Chart, Line
from gpunb.views.table import caption_of

_BARS = "▁▂▃▄▅▆▇█"
_CELLS = {
    "sm": "{:4.0f}%",
    "fb": "{:8,.0f} MiB",
    "pwr": "{:5.0f} W",
    "temp": "{:4.0f} °C",
    "cpu": "{:5.1f} cores",
    "ram": "{:9,.0f} MiB",
}


def screen_of(chart: Chart, name: str, width: int, height: int) -> str:
    """Return the latest readings, with a row of bars for the recent history of one measurement."""
    lines, measurement = chart.lines(), chart.describe(name)
    label_width = min(30, max((len(printable(line.label)) for line in lines), default=0))
    highest = (float(np.nanmax(line.trace.column(name), initial=0)) for line in chart.lines_of(name))
    # Against its own noise alone, an idle machine would fill the bars.
    top = 100 if measurement.unit == "%" else max([1, *highest])
    rows = [f"{printable(line.label)[-label_width:]:{label_width}} {_readings(line)}" for line in lines]
    room = width - max(map(len, rows), default=0) - 2
    rows = [
        f"{row:{width - room - 2}}  {_bars(line, name, top, room)}"
        for row, line in zip(rows, lines, strict=True)
    ]
    warnings = list(map(printable, chart.warnings[:3]))
    if len(rows) > (fit := max(2, height - 3 - len(warnings))):
        rows[fit - 1 :] = [f"and {len(rows) - fit + 1} more"]
    heading = printable(
        f"{caption_of(chart, lines)} · bars: {measurement.title}, up to {top:,.{0 if top >= 10 else 2}f}"
    )
    return "\n".join(
        row[:width].rstrip() for row in (heading, *(rows or ["Waiting for samples."]), *warnings)
    )


def _readings(line: Line) -> str:
    latest = line.trace.latest
    cells = ((form, latest[name]) for name, form in _CELLS.items() if name in latest)
    return " ".join(
        f"{'-':>{len(form.format(0))}}" if math.isnan(value) else form.format(value) for form, value in cells
    )


def _bars(line: Line, name: str, top: float, room: int) -> str:
    values = line.trace.column(name)[-room:].tolist() if name in line.trace.names and room > 0 else []
    return "".join(
        " " if math.isnan(value) else _BARS[max(0, min(7, int(8 * value / top)))] for value in values
    )
