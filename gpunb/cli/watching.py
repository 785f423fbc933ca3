"""`gpunb watch`."""

import shutil
import signal
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path

from gpunb import api
from gpunb.arguments import read_options
from gpunb.recording.request import make_request
from gpunb.recording_run import Recording
from gpunb.views.feed import Feed
from gpunb.views.terminal import screen_of

_REFRESH_SECONDS = 1.0
_SCRATCH_BYTES = 4 << 20
_HOME, _CLEAR_LINE, _CLEAR_REST = "\x1b[H", "\x1b[K", "\x1b[J"


def watch(options: Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if options.path is None:
            # Looking at the machine leaves no run behind.
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpunb-watch-")), "now.gpulog")
            request = make_request(
                None, options.interval or 1, options.gpus or "all", path, options.source, _SCRATCH_BYTES, 1
            )
            request.is_listed = False
            feed = stack.enter_context(Recording(request))._origin.feed()
        else:
            reading = read_options(
                options.columns, options.interval, options.tz, options.dayfirst, options.gpu_count
            )
            feed = api.open_feed(options.path, reading)
        stack.callback(feed.close)
        _show(feed, [options.measurement] if options.measurement else [])


def _show(feed: Feed, names: list[str]) -> None:
    is_terminal, shown = sys.stdout.isatty(), ""
    while True:
        size = shutil.get_terminal_size() if is_terminal else (120, 10_000)
        screen = screen_of(feed.chart, feed.chart.checked(names)[0], size[0] - 1, size[1])
        if is_terminal:
            print(_HOME + screen.replace("\n", f"{_CLEAR_LINE}\n") + _CLEAR_REST, flush=True)
        elif screen != shown:
            print(screen, end="\n\n", flush=True)
        if feed.has_ended:
            return
        shown = screen
        time.sleep(_REFRESH_SECONDS)
        feed.poll()
