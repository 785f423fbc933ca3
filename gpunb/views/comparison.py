"""Several runs, overlaid on their elapsed time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpunb.analysis.facts import Facts
from gpunb.analysis.summary import across_gpus
from gpunb.arguments import measurement_names
from gpunb.formats.contents import Contents
from gpunb.text import printable
from gpunb.views import still
from gpunb.views.chart import Chart
from gpunb.views.overview import live_wrapper

if TYPE_CHECKING:
    from bokeh.plotting import figure

_CHANGES = ("seconds", "sm_mean", "fb_max", "pwr_mean", "joules")
_SHOWN = {
    "gpus": "GPUs",
    "seconds": "Seconds",
    "sm_mean": "Mean utilisation (%)",
    "idle_pct": "Idle time (%)",
    "fb_max": "Peak memory (MiB)",
    "pwr_mean": "Mean power (W)",
    "joules": "Energy (J)",
}


class Comparison:
    """Displays itself. `table` has a row a run, with each `*_change_pct` against the first."""

    def __init__(self, runs: Sequence[tuple[str, Contents]]) -> None:
        names = [name for name, _ in runs]
        labels = [
            name if names.count(name) == 1 else f"{name} #{names[: place + 1].count(name)}"
            for place, name in enumerate(names)
        ]
        self._runs = dict(zip(labels, (contents for _, contents in runs), strict=True))
        rows = [across_gpus(Facts(contents), "run").reindex([0]) for contents in self._runs.values()]
        table = pd.concat(rows, ignore_index=True).assign(run=labels).fillna({"gpus": 0})
        # A run without GPUs still has a length.
        table["seconds"] = table["seconds"].fillna(
            pd.Series([max(c.ends.values(), default=0) for c in self._runs.values()])
        )
        for name in _CHANGES:
            first = table[name].astype("float64").iloc[0]
            table[f"{name}_change_pct"] = 100 * (table[name].astype("float64") / (first or float("nan")) - 1)
        simulated = [contents.is_simulated for contents in self._runs.values()]
        self.table = table.assign(simulated=simulated) if any(simulated) else table

    def _chart(self, most_points: int = 1000) -> Chart:
        whole = Chart()
        whole.is_comparison = True
        for label, contents in self._runs.items():
            chart = Chart.of(contents, most_points)
            start = chart.time_range()[0] if contents.windows is not None else 0
            for line in (line for line in chart.lines() if not line.is_muted):
                trace = line.trace
                trace.worker = label if len(contents.workers) == 1 else f"{label} {trace.worker}"
                trace.points[0] -= start
                whole.traces[trace.worker, trace.gpu] = trace
            whole.logs += [
                replace(log, info=replace(log.info, worker=label), devices={}, notes=[])
                for log in contents.logs
            ]
        return whole

    def plot(self, measurement: str | None = None) -> "figure":
        """Return a Bokeh figure of one measurement, with a colour a run."""
        from gpunb.views.figure import figure_of

        return figure_of(self._chart(4000), measurement_names(measurement))

    def _cells(self) -> pd.DataFrame:
        def cell(row: Any, name: str) -> str:
            change = row.get(f"{name}_change_pct")
            text = "n/a" if pd.isna(row[name]) else f"{row[name]:,.{int(name == 'seconds')}f}"
            if name == "sm_mean" and row["sm_mean_highest"] - row["sm_mean_lowest"] >= 5:
                return f"{row['sm_mean_lowest']:.0f} to {row['sm_mean_highest']:.0f}, by GPU"
            return text if row.name == 0 or pd.isna(change) else f"{text} ({change:+.0f}%)"

        rows = [row for _, row in self.table.iterrows()]
        cells = {heading: [cell(row, name) for row in rows] for name, heading in _SHOWN.items()}
        return pd.DataFrame(
            {"Run": [row["run"] + " (simulated)" * bool(row.get("simulated")) for row in rows], **cells}
        )

    def __repr__(self) -> str:
        cells = self._cells()
        return cells.assign(Run=cells["Run"].map(printable)).to_string(index=False)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        chart = self._chart()
        names = chart.checked([])
        (opening, closing), (png, image) = live_wrapper(chart, names), still.picture_html(chart, names)
        return still.packaged(f"{opening}{image}{closing}{still.frame_html(self._cells())}", png, repr(self))
