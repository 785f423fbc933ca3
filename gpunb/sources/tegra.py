"""A Jetson's GPU, through `tegrastats`."""

import time
from contextlib import suppress
from pathlib import Path

from gpunb.formats.model import Device
from gpunb.formats.parser import Context
from gpunb.formats.tegrastats import TegrastatsParser
from gpunb.sources import tools
from gpunb.sources.base import NotInstalled, Readings, Source, Unavailable, Wish
from gpunb.sources.selection import Candidate, choose
from gpunb.sources.snapshots import known_values

_SAMPLE_SECONDS = 2.4


def open_source(wish: Wish) -> Source:
    if not (program := tools.find("tegrastats", wish.environ)):
        raise NotInstalled("tegrastats")
    return TegraSource(program, wish)


class TegraSource(Source):
    name = "tegrastats"
    columns = ("sm", "mem", "fb", "fb_total", "fb_pct", "pwr", "temp", "pclk", "mclk")
    is_slow = True

    def __init__(self, program: str, wish: Wish) -> None:
        chosen = choose([Candidate(0)], wish)
        self._parser, self._note = TegrastatsParser(Context()), wish.note
        # Its first line comes after one interval, so a long one would hold up the cell.
        self._command = [program, "--interval", str(round(1000 * min(1, max(0.1, wish.interval))))]
        self._tool = tools.Tool(self._command, streams=True)
        self._first = self._latest(wish.patience.seconds_left())
        if not self._first:
            self.close()
            raise Unavailable(
                f"tegrastats gave no readings ({self._tool.last_words or 'it printed nothing'})"
            )
        model = "Jetson"
        with suppress(OSError):
            model = Path("/proc/device-tree/model").read_text().strip("\0\n")
        self.devices = [
            found.apply_to(Device(0, None, 0, model, "NVIDIA", None, self._first["fb_total"]))
            for found in chosen.values()
        ]
        for note in self._parser.sink.log.notes:
            wish.note(note.text)

    def _latest(self, seconds: float) -> dict[str, float]:
        """Return the newest sample, after waiting for one if none has come since the last."""
        rows = self._parser.sink.samples
        with suppress(TimeoutError):
            for line in self._tool.lines(time.monotonic() + seconds):
                if tools.offer(self._parser, line) and not self._tool.has_lines():
                    break
        values, rows[:] = known_values(rows[-1].values) if rows else {}, []
        return values

    def read(self) -> Readings:
        values, self._first = self._first or self._latest(_SAMPLE_SECONDS), {}
        if not values:
            self._note("tegrastats gave no readings at times, so the log has gaps.", urgent=True)
            self.close()
            with suppress(OSError):
                self._tool = tools.Tool(self._command, streams=True)
        return {device.gpu: values for device in self.devices}

    def close(self) -> None:
        self._tool.close()
