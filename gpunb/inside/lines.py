"""Notes which line of the user's own code one thread is on, from another thread and without hooks."""

import linecache
import re
import sys
import threading
from contextlib import suppress
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

from gpunb.recording import channel
from gpunb.recording.clock import steady

_SEND_SECONDS = 0.4
_LONGEST_SOURCE = 200
_WAITS = re.compile(
    r"\.(?:item|cpu|numpy|tolist|block_until_ready|backward)\(\)|\.step\(|synchronize|sim\.compute"
)
_LOADS = re.compile(
    r"^(?:async )?for .* in (?!range)|loader|dataset|^batch\w* =|next\(|open\("
    r"|(?<![a-z])(?:load|read|fetch|decode|augment|batches)(?![a-z])",
    re.IGNORECASE,
)


class LineWatcher:
    def __init__(self, run_id: str, namespace: dict[str, Any], keeps_code: bool, cell: str) -> None:
        """Follow the calling thread through code whose globals are `namespace`."""
        self._run_id, self._namespace, self._keeps_code = run_id, namespace, keeps_code
        self._thread, self._cell, self._task = threading.get_ident(), cell.splitlines(), None
        with suppress(KeyError, RuntimeError):
            self._task = sys.modules["asyncio"].current_task()
        self._ids: dict[tuple[str, int, str], int] = {}
        self._stretches: list[list[float]] = []
        self._start = self._seen_at = steady()

    def look(self, frames: dict[int, FrameType]) -> None:
        frame = frames.get(self._thread)
        while frame and frame.f_globals is not self._namespace:
            frame = frame.f_back
        frame = frame or self._awaiting_frame()
        # A call that holds the GIL delays this look, so the line gets all the time since the last one.
        line, now = self._id_of(frame.f_code, frame.f_lineno or 0) if frame else 0, steady()
        if not self._stretches or self._stretches[-1][0] != line:
            self._stretches.append([line, 0])
        self._stretches[-1][1] += 1000 * (now - self._seen_at)
        self._seen_at = now
        if now - self._start >= _SEND_SECONDS:
            self.send()

    def _awaiting_frame(self) -> FrameType | None:
        """Return the user's innermost frame that waits at an `await`, and so is on no stack."""
        found, coroutine = None, self._task.get_coro() if self._task else None
        while frame := getattr(coroutine, "cr_frame", None):
            found = frame if frame.f_globals is self._namespace else found
            coroutine = getattr(coroutine, "cr_await", None)
        return found

    def _id_of(self, code: CodeType, number: int) -> int:
        if (key := (code.co_filename, number, code.co_name)) not in self._ids:
            source = linecache.getline(code.co_filename, number).strip()
            if code.co_filename.startswith("<timed"):  # %%time keeps no source, and counts from its body.
                number += sum(1 for _ in takewhile(lambda line: line.startswith("%%"), self._cell))
                source = "".join(self._cell[number - 1 : number]).strip()
            if "run_cell_magic('gpulog'" in source:
                return 0
            function = None if code.co_name.startswith("<") else code.co_name
            self._ids[key] = len(self._ids) + 1
            line = {"id": self._ids[key], "line": number, "waits": bool(_WAITS.search(source))}
            line["loads"] = bool(_LOADS.search(source) or _LOADS.search(function or ""))
            text = (
                {"source": source[:_LONGEST_SOURCE] or None, "function": function} if self._keeps_code else {}
            )
            channel.send({"kind": "line", "run": self._run_id, "line": {**line, **text}})
        return self._ids[key]

    def send(self) -> None:
        stretches, self._stretches = [[line, round(ms, 1)] for line, ms in self._stretches], []
        if any(line for line, _ in stretches):
            channel.send({"kind": "lines", "run": self._run_id, "time": self._start, "stretches": stretches})
        self._start = self._seen_at


def callers_namespace() -> dict[str, Any]:
    """Return the globals of the nearest caller outside gpunb."""
    frame: FrameType | None = sys._getframe()
    while frame and re.match(r"gpunb\b|contextlib", str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return frame.f_globals if frame else {}
