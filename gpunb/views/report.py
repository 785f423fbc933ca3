"""A run as one HTML file that needs no network and no kernel."""

import base64
import json
import math
from collections.abc import Iterator
from html import escape
from string import Template

import pandas as pd

from gpunb.analysis.diagnosis import diagnose
from gpunb.analysis.diagnosis.findings import findings_html
from gpunb.analysis.facts import Facts
from gpunb.analysis.lines import line_table
from gpunb.analysis.summary import summarise
from gpunb.formats.contents import Contents
from gpunb.text import printable, text_html
from gpunb.views import still
from gpunb.views.chart import Chart
from gpunb.views.library import STATIC, library
from gpunb.views.messages import Messenger, spec_of
from gpunb.views.table import table_of

_MOST_ROWS = 200
_FIRST_PANELS = ("sm", "fb", "pwr")
_SPAN_HEADINGS = {
    "span": "Span",
    "count": "Times",
    "worker": "Worker",
    "gpu": "GPU",
    "seconds": "Seconds",
    "sm_mean": "Mean utilisation (%)",
    "fb_max": "Peak memory (MiB)",
    "joules": "Energy (J)",
    "alloc_peak": "Framework peak (MiB)",
    "alloc_peak_method": "Peak from",
}


def report_html(contents: Contents) -> str:
    chart, facts = Chart.of(contents), Facts(contents)
    present = [measurement.name for measurement in chart.measurements()]
    names = chart.checked([name for name in _FIRST_PANELS if name in present])
    message, points = Messenger().next_message(chart, spec_of(chart, names), is_whole=True) or ({}, b"")
    tag = library().tag
    plot = (
        f'<{tag} data-chart="report" data-final>{still.picture_html(chart, names)[1]}</{tag}>'
        if present
        else ""
    )
    sections = {
        "Overview": still.table_html(table_of(chart)),
        "Findings": findings_html(diagnose(facts, {})),
        "Measurements": plot + _table(_extremes(contents, chart)),
        "Spans": _table(_spans(facts)),
        "Marks": _table(contents.marks[["name", "elapsed"]].set_axis(["Mark", "Elapsed (s)"], axis=1)),
        "Lines": _table(_lines(facts)),
        "Processes": _table(_processes(contents)),
        "Notes": "".join(f"<p>{text_html(note)}</p>" for note in contents.notes[:_MOST_ROWS]),
    }
    data = {"tag": tag, "message": message, "points": _base64(points), "library": _base64(library().packed)}
    return Template((STATIC / "report.html").read_text("utf-8")).substitute(
        title=escape(printable(chart.name or "GPU run")),
        sections="".join(
            f"<section><h2>{title}</h2>{body}</section>" for title, body in sections.items() if body
        ),
        data=json.dumps(data).replace("<", "\\u003c"),
        loader=(STATIC / "loader.js").read_text("utf-8").replace("export default", "const loader ="),
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _table(frame: pd.DataFrame) -> str:
    more = f"<p>And {len(frame) - _MOST_ROWS:,} more rows.</p>" if len(frame) > _MOST_ROWS else ""
    return still.frame_html(frame.head(_MOST_ROWS).dropna(axis=1, how="all")) + more if len(frame) else ""


def _extremes(contents: Contents, chart: Chart) -> pd.DataFrame:
    def rows() -> Iterator[tuple[str, float, float, str]]:
        for measurement in chart.measurements():
            for frame in (contents.df, contents.host):
                if measurement.name in frame and not math.isnan(highest := frame[measurement.name].max()):
                    yield measurement.title, frame[measurement.name].min(), highest, measurement.meaning

    return pd.DataFrame(rows(), columns=["Measurement", "Lowest", "Highest", "Meaning"])


def _spans(facts: Facts) -> pd.DataFrame:
    table = summarise(facts, "span")
    shown = [
        name
        for name in _SPAN_HEADINGS
        if name in table and (name != "worker" or len(facts.contents.workers) > 1)
    ]
    return table[shown].rename(columns=_SPAN_HEADINGS)


def _lines(facts: Facts) -> pd.DataFrame:
    table = line_table(facts)
    table = table.assign(share=100 * table["share"], note=table["note"].where(table["waits"]))
    headings = {
        "line": "Line",
        "function": "In",
        "source": "Source",
        "seconds": "Seconds",
        "share": "Share (%)",
    }
    headings |= {"sm": "Utilisation (%)", "note": "Note"}
    return table[list(headings)].rename(columns=headings)


def _processes(contents: Contents) -> pd.DataFrame:
    """A report travels, so only the job's own processes are named."""
    seen = contents.processes
    is_mine = seen["mine"].fillna(False).astype(bool)
    label = (
        seen["name"]
        .fillna("this job")
        .where(is_mine, seen["mine"].isna().map({True: "a process", False: "another process"}))
    )
    peaks = (
        seen.assign(label=label)
        .groupby(["worker", "gpu", "pid", "label"], dropna=False, sort=False)[["fb", "sm"]]
        .max()
    )
    headings = {
        "label": "Process",
        "worker": "Worker",
        "gpu": "GPU",
        "fb": "Peak memory (MiB)",
        "sm": "Peak utilisation (%)",
    }
    return peaks.reset_index()[list(headings)].rename(columns=headings)
