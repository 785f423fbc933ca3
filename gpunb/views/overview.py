"""A finished run at the end of a cell: its chart, its summary and its findings."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpunb.analysis.diagnosis import diagnose
from gpunb.analysis.facts import Facts
from gpunb.formats.contents import Contents
from gpunb.views import still
from gpunb.views.chart import Chart
from gpunb.views.table import as_text, table_of

_LAST_SECONDS = 60


def overview_bundle(contents: Contents) -> tuple[still.Bundle, still.Bundle]:
    chart, names, since = Chart.of(contents), list[str](), None
    if contents.status == "died":
        # The last minute of memory is what tells why.
        present = {measurement.name for measurement in chart.measurements()}
        names, end = [name for name in ("ram", "fb", "sm") if name in present], chart.time_range()[1]
        since = end - _LAST_SECONDS if end > _LAST_SECONDS else None
    names = chart.checked(names)
    wrapper = live_wrapper(chart, names, zoom=since and [since, since + _LAST_SECONDS])
    last_minute = Chart.of(contents.during(np.array([[since, since + _LAST_SECONDS]]))) if since else None
    return still.bundle(chart, names, wrapper, diagnose(Facts(contents), {}), last_minute)


def overview_text(contents: Contents) -> str:
    return "\n".join([as_text(table_of(Chart.of(contents))), *map(str, diagnose(Facts(contents), {}))])


def live_wrapper(chart: Chart, names: Sequence[str], **settings: Any) -> tuple[str, str]:
    """In a notebook, send the chart through a widget that is never shown, so that its picture comes alive."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None) is None or os.environ.get("GPUNB_DISPLAY", "live") != "live":
        return "", ""
    from gpunb.views.widget import ChartWidget

    return ChartWidget(chart, names, **settings).wrapper()
