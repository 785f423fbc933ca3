"""The output that stays in the notebook: a picture and a table, which need neither kernel nor scripts."""

import base64
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from gpunb.text import text_html
from gpunb.views import picture
from gpunb.views.chart import Chart
from gpunb.views.table import Table, as_text, table_of

if TYPE_CHECKING:
    import pandas as pd

    from gpunb.analysis.diagnosis.findings import Finding

Bundle = dict[str, object]

_MOST_FINDINGS = 8
_QUIET = "margin:4px 0;opacity:.75;font-size:12px"


def picture_html(chart: Chart, names: Sequence[str]) -> tuple[str, str]:
    """Return a picture in base64, and as an element."""
    png = base64.b64encode(picture.draw(chart, names)).decode()
    description = escape(", ".join(chart.describe(name).title for name in names)[:200] + " over time")
    style = "max-width:100%;height:auto"
    return (
        png,
        f'<img src="data:image/png;base64,{png}" width="{picture.WIDTH}" alt="{description}" style="{style}">',
    )


def bundle(
    chart: Chart,
    names: Sequence[str],
    wrapper: tuple[str, str] = ("", ""),
    findings: Sequence["Finding"] = (),
    pictured: Chart | None = None,
) -> tuple[Bundle, Bundle]:
    """Return a display's data and metadata. `wrapper` goes around the picture, which may be of a part of the run."""
    table, findings = table_of(chart), findings[:_MOST_FINDINGS]
    png, image = picture_html(pictured or chart, names)
    html = f"{wrapper[0]}{image}{wrapper[1]}{table_html(table)}"
    if findings:
        from gpunb.analysis.diagnosis.findings import findings_html

        html += findings_html(findings)
    return packaged(html, png, "\n".join([as_text(table), *map(str, findings)]))


def packaged(html: str, png: str, text: str) -> tuple[Bundle, Bundle]:
    # The class keeps MathJax from reading a name between dollar signs as a formula.
    html = f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
    return {"text/html": html, "image/png": png, "text/plain": text}, {"image/png": {"width": picture.WIDTH}}


def frame_html(frame: "pd.DataFrame") -> str:
    def cell(tag: str, value: object, is_missing: bool, is_text: bool) -> str:
        if isinstance(value, float):
            value = (
                f"{value:,.{0 if abs(value) >= 100 or value.is_integer() else 1 if abs(value) >= 10 else 2}f}"
            )
        style = ' style="text-align:left"' * is_text
        return f"<{tag}{style}>{'' if is_missing else text_html(str(value))}</{tag}>"

    is_text = [kind.kind not in "fiu" for kind in frame.dtypes]
    rows = zip(frame.astype(object).to_numpy().tolist(), frame.isna().to_numpy().tolist(), strict=True)
    head = "".join(cell("th", name, False, left) for name, left in zip(frame.columns, is_text, strict=True))
    body = "".join(
        f"<tr>{''.join(map(cell, ['td'] * len(row), row, missing, is_text))}</tr>" for row, missing in rows
    )
    return f'<table style="margin-left:0;font-size:12px"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def table_html(table: Table) -> str:
    parts = [f'<p style="{_QUIET}">{text_html(table.caption)}</p>']
    if table.rows:
        parts.append('<table style="margin:0;font-size:12px"><thead><tr>')
        parts += [f"<th>{heading}</th>" for heading in table.headings]
        parts.append("</tr></thead><tbody>")
        for line, (label, *cells) in table.rows:
            parts.append('<tr style="opacity:.6">' if line.is_muted else "<tr>")
            swatch = f'<span style="color:{line.colour}">■</span>'
            parts.append(f'<th style="text-align:left;white-space:nowrap">{swatch} {text_html(label)}</th>')
            parts += [*(f"<td>{text_html(cell)}</td>" for cell in cells), "</tr>"]
        parts.append("</tbody></table>")
    parts += [f'<p style="{_QUIET}">{text_html(text)}</p>' for text in table.footnotes]
    return "".join(parts)
