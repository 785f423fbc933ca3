"""The chart as a small PNG. It is transparent, with grey text, so that it suits a light and a dark page."""

import functools
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from gpunb.analysis.tally import Floats
from gpunb.measurements import Measurement
from gpunb.text import printable
from gpunb.views.chart import COLOURS, CROWD, HEAT, MUTED, Chart, Line, value_range
from gpunb.views.span_picks import spans_and_marks
from gpunb.views.ticks import round_step, ticks, time_axis
from gpunb.views.trace import extremes

WIDTH = 820
MOST_BYTES = 42_000
MOST_PANELS = 4
_LEFT, _RIGHT = 58, 14
_LEGEND_ROWS = 3
_TEXT_SHADES = 7
_GREY = (132, 132, 132)
_PALETTE = [
    *((*_GREY, round(255 * shade / _TEXT_SHADES)) for shade in range(_TEXT_SHADES + 1)),
    *((*ImageColor.getrgb(colour), 255) for colour in COLOURS),
    (*ImageColor.getrgb(MUTED), 130),
    *((*ImageColor.getrgb(colour), 255) for colour in HEAT),
]
_INKS = {colour: place for place, colour in enumerate((*COLOURS, MUTED), _TEXT_SHADES + 1)}
_GRID, _AXIS, _COLDEST = 1, 4, len(_PALETTE) - len(HEAT)


def draw(chart: Chart, names: Sequence[str]) -> bytes:
    """Draw at twice the size for sharp screens, unless the lines are so busy that the file gets too big."""
    for scale, buckets in ((2, 380), (2, 150), (1, 190), (1, 60), (1, 12), (1, 2)):
        png = _Picture(chart, names[:MOST_PANELS], scale, buckets).png()
        if len(png) <= MOST_BYTES:
            break
    return png


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@functools.lru_cache(512)
def _lettering(text: str, size: int) -> tuple[Image.Image, Image.Image]:
    """Return a text in the palette's shades of grey, and its mask."""
    font = _font(size)
    coverage = Image.new("L", (int(font.getlength(text)) + 2, int(1.3 * size)))
    ImageDraw.Draw(coverage).text((0, 0), text, 255, font)
    shades = coverage.point([round(_TEXT_SHADES * level / 255) for level in range(256)])
    return shades, shades.point([0] + [255] * 255)


class _Picture:
    def __init__(self, chart: Chart, names: Sequence[str], scale: int, buckets: int) -> None:
        self._chart, self._scale, self._buckets = chart, scale, buckets
        self._start, self._end = chart.time_range()
        self._end = max(self._end, self._start + 0.01)
        plot_height = 210 if len(names) == 1 else 130
        self._image = Image.new("L", (WIDTH * scale, (len(names) * (plot_height + 110) + 110) * scale))
        self._pen = ImageDraw.Draw(self._image)
        unit, self._time_ticks = time_axis(self._start, self._end, 9)
        y = self._spans_and_marks(4)
        for name in names:
            measurement, lines = chart.describe(name), chart.lines_of(name)
            is_simulated = chart.is_simulated and any(line.trace.gpu is not None for line in lines)
            title = measurement.title + ("  -  SIMULATED" if is_simulated else "")
            if len(lines) > CROWD:
                y = self._heading(f"{title}, mean", [], y)
                self._heatmap(measurement, lines, y, y + plot_height)
            else:
                y = self._heading(title, lines, y)
                self._panel(measurement, lines, y, y + plot_height)
            y += plot_height + 10
        for tick, label in self._time_ticks.items():
            self._text(label, float(self._x(tick)), y - 5, align=0.5)
        self._text(f"Elapsed time ({unit}{chart.assumption})", (WIDTH + _LEFT) / 2, y + 13, align=0.5)
        self._image = self._image.crop((0, 0, WIDTH * scale, int(y + 33) * scale))

    def png(self) -> bytes:
        self._image.putpalette([level for colour in _PALETTE for level in colour[:3]])
        file = io.BytesIO()
        self._image.save(file, "PNG", transparency=bytes(colour[3] for colour in _PALETTE), compress_level=4)
        return file.getvalue()

    def _x(self, elapsed: float | Floats) -> float | Floats:
        return _LEFT + (elapsed - self._start) / (self._end - self._start) * (WIDTH - _LEFT - _RIGHT)

    def _width_of(self, text: str, size: int = 12) -> float:
        return _lettering(text, size * self._scale)[0].width / self._scale

    def _text(self, text: str, x: float, y: float, align: float = 0, size: int = 12) -> None:
        shades, mask = _lettering(text, size * self._scale)
        left = min(int(x * self._scale - align * shades.width), self._image.width - shades.width)
        self._image.paste(shades, (max(0, left), int(y * self._scale)), mask)

    def _stroke(
        self, xs: Sequence[float] | Floats, ys: Sequence[float] | Floats, ink: int, width: float
    ) -> None:
        points = (np.column_stack((xs, ys)) * self._scale).ravel().tolist()
        self._pen.line(points, ink, max(1, round(width * self._scale)))

    def _dashed(self, xs: Floats, ys: Floats, ink: int, width: float, dash: Sequence[int]) -> None:
        if not dash:
            self._stroke(xs, ys, ink, width)
            return
        # Dashes are laid out along the time axis, which keeps a jagged line readable.
        edges = xs[0] + np.cumsum([0, *list(dash) * int((xs[-1] - xs[0]) / sum(dash) + 1)])
        for begin, end in zip(edges[::2], np.minimum(edges[1::2], xs[-1]), strict=False):
            if begin < end:
                inner = slice(*np.searchsorted(xs, (begin, end)))
                first, last = np.interp((begin, end), xs, ys)
                self._stroke([begin, *xs[inner], end], [first, *ys[inner], last], ink, width)

    def _spans_and_marks(self, y: float) -> float:
        """Draw the outer spans as bars above the plots, name the marks, and return where the plots begin."""
        spans, marks = spans_and_marks(self._chart)
        self._marks = [mark.start for mark in marks if mark.start >= self._start]
        for row in (
            [span for span in spans if span.depth == 0],
            [span for span in spans if span.depth == 1],
            marks,
        ):
            reached = 0.0
            for shown in row:
                left, right = (
                    float(self._x(np.clip(t, self._start, self._end)))
                    for t in (shown.start, self._end if shown.end is None else shown.end)
                )
                name = printable(shown.name)[:40]
                if right - left >= 2:
                    self._stroke((left, right - 1), (y + 16, y + 16), _AXIS, 2)
                has_room = (
                    shown.start >= self._start if row is marks else self._width_of(name, 11) < right - left
                )
                if left >= reached and has_room:
                    self._text(name, left, y + 1, size=11)
                    reached = left + self._width_of(name, 11)
            y += 19 * bool(row)
        return y

    def _heading(self, title: str, lines: Sequence[Line], y: float) -> float:
        """Write the title and the legend, and return where the plot begins."""
        self._text(printable(title)[:80], _LEFT, y, size=14)
        x, rows = _LEFT + self._width_of(printable(title)[:80], 14) + 22, 1
        for place, line in enumerate(lines):
            label = printable(line.label)[-40:]
            width = self._width_of(label) + 38
            if rows == _LEGEND_ROWS and x + width > WIDTH - 90 and place < len(lines) - 1:
                self._text(f"and {len(lines) - place} more", x, y + 2)
                break
            if x + width > WIDTH:
                x, y, rows = _LEFT, y + 18, rows + 1
            self._dashed(np.array([x, x + 18]), np.full(2, y + 9), _INKS[line.colour], 3, line.dash)
            self._text(label, x + 23, y + 2)
            x += width
        return y + 24

    def _panel(self, measurement: Measurement, lines: Sequence[Line], top: float, bottom: float) -> None:
        low, high, ceilings = value_range(measurement, lines)
        per_unit, edges = (bottom - top) / (high - low), np.array([_LEFT, WIDTH - _RIGHT], np.float64)
        for tick in ticks(low, high, round_step((high - low) / 5.5)):
            y = bottom - (tick - low) * per_unit
            self._stroke(edges, (y, y), _GRID, 1)
            self._text(f"{tick:,.10g}" if abs(tick) < 1e6 else f"{tick:.3g}", _LEFT - 7, y - 7, align=1)
        self._stroke(edges, (bottom, bottom), _AXIS, 1)
        for tick in self._time_ticks:
            self._stroke([float(self._x(tick))] * 2, (bottom, bottom + 4), _AXIS, 1)
        for ceiling in ceilings[:4]:
            self._dashed(edges, np.full(2, bottom - (ceiling - low) * per_unit), _AXIS, 1, (5, 4))
        for elapsed in self._marks:
            self._stroke([float(self._x(elapsed))] * 2, (top, bottom), _AXIS, 1)
        if not lines:
            self._text("No readings", (WIDTH + _LEFT) / 2, (top + bottom) / 2 - 7, align=0.5)
        for line in reversed(lines):
            points = np.array([line.trace.points[0], line.trace.column(measurement.name)])
            if points.shape[1] > 2 * self._buckets:
                points = extremes(points, (self._end - self._start) / self._buckets)
            self._curve(np.asarray(self._x(points[0])), bottom - (points[1] - low) * per_unit, line)

    def _heatmap(self, measurement: Measurement, lines: Sequence[Line], top: float, bottom: float) -> None:
        grid, scale = self._chart.grid(self._buckets), self._scale
        means = np.vstack([line.trace.means().on_grid([measurement.name], grid) for line in lines])
        # Where GPUs must share a row of pixels the lowest shows, since that is the one people look for.
        height = int(bottom - top) * scale
        means = np.fmin.reduceat(means, np.arange(height) * len(lines) // height)
        times = np.linspace(self._start, self._end, (WIDTH - _LEFT - _RIGHT) * scale)
        high = 100 if measurement.unit == "%" else float(np.nan_to_num(means).max()) or 1
        shades = np.where(
            np.isnan(means), 0, _COLDEST + np.clip(np.nan_to_num(means) / high, 0, 0.999) * len(HEAT)
        )
        pixels = shades.astype(np.uint8)[:, np.floor(times / grid.seconds).astype(int) - grid.first]
        self._image.paste(Image.fromarray(pixels), (_LEFT * scale, int(top * scale)))
        self._text(str(len(lines)), _LEFT - 7, top, align=1)
        self._text("hosts" if lines[0].trace.gpu is None else "GPUs", _LEFT - 7, top + 14, align=1)
        left = WIDTH - _RIGHT - 60 - 12 * len(HEAT)
        self._text("0", left - 5, top - 22, align=1)
        for shade in range(len(HEAT)):
            self._stroke(
                (left + 12 * shade, left + 12 * shade + 12), (top - 14, top - 14), _COLDEST + shade, 10
            )
        self._text(f"{high:,.0f}", left + 12 * len(HEAT) + 5, top - 22)

    def _curve(self, xs: Floats, ys: Floats, line: Line) -> None:
        ink, width = _INKS[line.colour], 1 if line.is_muted else 1.5
        edges = np.flatnonzero(np.diff(~np.isnan(ys), prepend=False, append=False))
        for begin, end in zip(edges[::2], edges[1::2], strict=True):
            if xs[end - 1] - xs[begin] < 1:  # A lone reading would be no line at all.
                self._pen.circle((xs[begin] * self._scale, ys[begin] * self._scale), 2 * self._scale, ink)
            self._dashed(xs[begin:end], ys[begin:end], ink, width, line.dash)
