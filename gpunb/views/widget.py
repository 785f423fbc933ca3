"""The widget. It only pushes, because a busy kernel answers no message from the browser."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import anywidget
import traitlets

from gpunb.views.chart import Chart
from gpunb.views.feed import Feed
from gpunb.views.library import STATIC, library
from gpunb.views.messages import Messenger, spec_of
from gpunb.views.ticker import Ticker

_PUSH_SECONDS = 0.8
WHOLE_SECONDS = 10.0
"""How often all points are sent again, which heals what a server's rate limit has dropped."""
_FIRST_LIBRARY_REPEAT_SECONDS = 4.0
_KEPT_OPEN = 20

_replaced: deque["ChartWidget"] = deque()


class ChartWidget(anywidget.AnyWidget):
    """A run's live plot. `close()` stops it."""

    _esm = (STATIC / "loader.js").read_text("utf-8")
    _tag = traitlets.Unicode().tag(sync=True)
    _chart = traitlets.Unicode().tag(sync=True)

    def __init__(self, data: Chart | Feed, names: Sequence[str], **settings: object) -> None:
        self._data, self._names, self._settings = data, names, settings
        self._messenger, self._pushing = Messenger(), threading.RLock()
        self._ticker: Ticker | None = None
        self._repeat_final: Callable[[], None] | None = None
        self._born = self._whole_at = time.monotonic()
        self._library_due, self._unhealed = _FIRST_LIBRARY_REPEAT_SECONDS, 0
        super().__init__(_tag=library().tag, _chart=uuid.uuid4().hex)
        self.on_msg(self._answer)
        self._send_library()
        self._push(is_whole=True)
        if isinstance(data, Feed) and (data.is_open_ended or not data.has_ended):
            self._ticker = Ticker(self._tick, _PUSH_SECONDS)

    @property
    def _shown(self) -> Chart:
        return self._data.chart if isinstance(self._data, Feed) else self._data

    def _send_library(self) -> None:
        self.send({"kind": "library"}, [library().packed])

    def _push(self, is_whole: bool) -> None:
        with self._pushing:
            spec = {**spec_of(self._shown, self._names), **self._settings}
            if found := self._messenger.next_message(self._shown, spec, is_whole):
                self.send(found[0], [found[1]])
                # A whole message can be lost too, so a log that has gone quiet gets two.
                self._unhealed = self._unhealed - 1 if is_whole else 2
            if is_whole:
                self._whole_at = time.monotonic()

    def _tick(self) -> bool:
        assert isinstance(self._data, Feed)
        with self._pushing:
            self._data.poll()
            now = time.monotonic()
            if self._library_due < now - self._born < 3600:
                self._library_due *= 4
                self._send_library()
            is_over = self._data.has_ended and not self._data.is_open_ended
            self._push(is_whole=is_over or (self._unhealed > 0 and now - self._whole_at > WHOLE_SECONDS))
            if is_over:
                self._data.close()
            return not is_over

    def _answer(self, _widget: object, request: Any, _buffers: object) -> None:
        if isinstance(request, dict) and request.get("library"):
            self._send_library()
        self._push(is_whole=True)
        if self._repeat_final:
            self._repeat_final()

    def finish(self, repeat_final: Callable[[], None]) -> tuple[str, str]:
        """Send the last points. `repeat_final` sends the final output again, if the browser has missed it."""
        if self._ticker:
            self._ticker.stop()
        self._tick()
        self._repeat_final = repeat_final
        return self.wrapper()

    def wrapper(self) -> tuple[str, str]:
        """Return the element that turns a picture into this plot, on a page that has had its messages."""
        # An open widget holds its points, so that a reloaded page can ask for them.
        _replaced.append(self)
        while len(_replaced) > _KEPT_OPEN:
            _replaced.popleft().close()
        return f'<{self._tag} data-chart="{self._chart}" data-final style="display:block">', f"</{self._tag}>"

    def close(self) -> None:
        if ticker := getattr(self, "_ticker", None):
            ticker.stop()
        if isinstance(data := getattr(self, "_data", None), Feed):
            data.close()
        if self.comm and self.layout:
            self.layout.close()
        super().close()

    def __repr__(self) -> str:
        return "gpunb's live plot, which needs a running notebook with anywidget installed on its server"
