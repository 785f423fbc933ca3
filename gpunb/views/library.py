"""The code that draws a chart in a browser: the installed BokehJS, and the files in static/."""

import functools
import gzip
import hashlib
import importlib.util
import json
from pathlib import Path
from typing import NamedTuple

STATIC = Path(__file__).with_name("static")
# They share one scope, and the last returns what the loader calls.
_APP_FILES = ("format.js", "store.js", "plot.js", "crowd.js", "panel.js", "spans.js", "chart.js")


class Library(NamedTuple):
    tag: str
    """The chart's HTML element. It differs between versions, since a page cannot define one twice."""
    packed: bytes


@functools.cache
def library() -> Library:
    # Importing Bokeh would take longer than all else that a first cell does.
    spec = importlib.util.find_spec("bokeh")
    if not spec or not spec.origin:
        raise ModuleNotFoundError(
            "The live plot needs Bokeh. Run pip install bokeh, or use --display picture."
        )
    bokeh = Path(spec.origin).parent / "server/static/js/bokeh.min.js"
    app = '"use strict";\n' + "\n".join((STATIC / name).read_text("utf-8") for name in _APP_FILES)
    sources = json.dumps([bokeh.read_text("utf-8"), app, (STATIC / "chart.css").read_text("utf-8")]).encode()
    return Library(
        f"gpunb-chart-{hashlib.sha256(sources).hexdigest()[:8]}", gzip.compress(sources, 4, mtime=0)
    )
