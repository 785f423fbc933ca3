"""The output that stays in the notebook: a picture and a table, which need neither kernel nor scripts."""

import base64
from collections.abc import Sequence
from html import escape

from gpunb.text import printable
from gpunb.views import picture
from gpunb.views.chart import Chart
from gpunb.views.table import Table, as_text, table_of

Bundle = dict[str, object]

_QUIET = "margin:4px 0;opacity:.75;font-size:12px"


def bundle(chart: Chart, names: Sequence[str], wrapper: tuple[str, str] = ("", "")) -> tuple[Bundle, Bundle]:
    """Return a display's data and metadata. `wrapper` goes around the picture."""
    table = table_of(chart)
    png = base64.b64encode(picture.draw(chart, names)).decode()
    description = escape(", ".join(chart.describe(name).title for name in names)[:200] + " over time")
    image = (
        f'<img src="data:image/png;base64,{png}" width="{picture.WIDTH}" alt="{description}" '
        'style="max-width:100%;height:auto">'
    )
    # The class keeps MathJax from reading a name between dollar signs as a formula.
    html = (
        f'<div class="tex2jax_ignore mathjax_ignore">{wrapper[0]}{image}{wrapper[1]}{table_html(table)}</div>'
    )
    data: Bundle = {"text/html": html, "image/png": png, "text/plain": as_text(table)}
    return data, {"image/png": {"width": picture.WIDTH}}


def text_html(text: str) -> str:
    # JupyterLab looks for formulas in each run of text, so a dollar sign gets one of its own.
    return escape(printable(text)).replace("$", "<span>$</span>")


def table_html(table: Table) -> str:
    parts = [f'<p style="{_QUIET}">{text_html(table.caption)}</p>']
    if table.rows:
        parts.append('<table style="margin:0;font-size:12px"><thead><tr>')
        parts += [f"<th>{heading}</th>" for heading in table.headings]
        parts.append("</tr></thead><tbody>")
        for line, (label, *cells) in table.rows:
            parts.append('<tr style="opacity:.6">' if line.is_muted else "<tr>")
            swatch = f'<span style="color:{line.colour}">■</span>'
            parts.append(f'<th style="text-align:left">{swatch} {text_html(label)}</th>')
            parts += [*(f"<td>{text_html(cell)}</td>" for cell in cells), "</tr>"]
        parts.append("</tbody></table>")
    parts += [f'<p style="{_QUIET}">{text_html(text)}</p>' for text in table.footnotes]
    return "".join(parts)
