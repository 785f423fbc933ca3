"""One measurement as a Bokeh figure of the user's own, to show, restyle or embed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from bokeh import models, plotting

from gpunb.analysis.tally import longest_step
from gpunb.measurements import describe
from gpunb.views.chart import COLOURS, Chart, value_range

_LEGEND_LINES = 16


def figure_of(chart: Chart, names: Sequence[str]) -> plotting.figure:
    name, *more = chart.checked(names)
    if more:
        raise ValueError(
            "A figure shows one measurement. Make one for each, or stack them with run.widget()."
        )
    measurement, lines = chart.describe(name), chart.lines_of(name)
    low, high, ceilings = value_range(measurement, lines)
    title = [chart.name or "", "simulated GPUs" if chart.is_simulated else "", "" if lines else "no readings"]
    figure = blank_figure(measurement.title, (low, high), height=320, sizing_mode="stretch_width")
    # PlainText keeps Bokeh from reading $$ in a name as a formula.
    figure.title = models.Title(text=models.PlainText(" · ".join(filter(None, title))))
    figure.xaxis.axis_label = f"Elapsed time (s{chart.assumption})"
    items = []
    for line in lines:
        values = line.trace.column(name)
        source = models.ColumnDataSource({"x": line.trace.points[0], "y": values})
        style = {
            "source": source,
            "color": line.colour,
            "name": line.label,
            "alpha": 0.5 if line.is_muted else 1,
        }
        drawn = [
            figure.line("x", "y", line_dash=list(line.dash), line_width=1 if line.is_muted else 2, **style)
        ]
        if np.count_nonzero(~np.isnan(values)) == 1:
            drawn.append(figure.scatter("x", "y", size=6, **style))
        items.append(models.LegendItem(label={"value": line.label}, renderers=drawn))
    for ceiling in ceilings:
        figure.add_layout(
            models.Span(location=ceiling, dimension="width", line_dash="dashed", line_color="grey")
        )
    if 0 < len(items) <= _LEGEND_LINES:
        figure.add_layout(models.Legend(items=items, click_policy="hide", border_line_color=None), "right")
    tooltips = [("", "$name"), ("Elapsed (s)", "@x{0,0.[000]}"), (measurement.title, "@y{0,0.[00]}")]
    figure.add_tools(models.HoverTool(tooltips=tooltips))
    return figure


def blank_figure(y_label: str, y_range: tuple[float, float], **options: Any) -> plotting.figure:
    figure = plotting.figure(y_range=y_range, tools="xpan,box_zoom,xwheel_zoom,reset,save", **options)
    figure.yaxis.axis_label = models.PlainText(y_label)
    figure.axis.axis_label_text_font_style = "normal"
    figure.toolbar.logo = None
    return figure


def figure_of_columns(wide: pd.DataFrame, y_range: tuple[float, float], **options: Any) -> plotting.figure:
    """Draw a frame with a column a GPU against its index, which holds times or seconds."""
    is_dated = wide.index.dtype.kind == "M"
    title = describe(wide.attrs["measurement"]).title if "measurement" in wide.attrs else ""
    figure = blank_figure(title, y_range, x_axis_type="datetime" if is_dated else "linear", **options)
    figure.title = models.Title(text="Simulated GPUs" if wide.attrs.get("simulated") else "")
    figure.xaxis.axis_label = "Time" if is_dated else "Elapsed time (s)"
    times = (pd.DatetimeIndex(wide.index).tz_localize(None) if is_dated else wide.index).to_numpy()
    seconds = np.asarray((times - times[:1]) / np.timedelta64(1, "s") if is_dated else times, np.float64)
    gaps = np.flatnonzero(np.diff(seconds) > longest_step(None, seconds)) + 1
    for place, (label, column) in enumerate(wide.items()):
        x, y = np.insert(times, gaps, times[gaps]), np.insert(column.to_numpy(np.float64), gaps, np.nan)
        figure.line(x, y, color=COLOURS[place % len(COLOURS)], line_width=2, legend_label=str(label))
    return figure
