"""What a recorded cell shows, while it runs and afterwards."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import DisplayHandle

from gpunb.run import Run
from gpunb.text import printable
from gpunb.views import still
from gpunb.views.chart import Chart
from gpunb.views.feed import Feed
from gpunb.views.table import as_text, table_of
from gpunb.views.ticker import Ticker

if TYPE_CHECKING:
    from gpunb.analysis.diagnosis.findings import Finding

_PICTURE_SECONDS = 2.0
_SHORTEST_DIAGNOSED_SECONDS = 5
_MOST_ROWS = 200_000


class TextOutput:
    """For a terminal: the table, at the end."""

    def __init__(self, shell: InteractiveShell, run: Run, names: Sequence[str]) -> None:
        self._shell, self._run, self._names = shell, run, names

    def finish(self) -> None:
        chart = self._run._origin.feed().chart
        print(as_text(table_of(chart)), *self._findings(chart), sep="\n")

    def _findings(self, chart: Chart) -> Sequence["Finding"]:
        """Diagnose the run, unless it is too short to be worth loading pandas for."""
        start, end = chart.time_range()
        if end - start < _SHORTEST_DIAGNOSED_SECONDS and not any(log.last_words.cause for log in chart.logs):
            return ()
        from gpunb.analysis.diagnosis import diagnose
        from gpunb.analysis.facts import Facts

        # The cell's end must not wait for a long run to be read in full, nor take its memory.
        rows = sum(trace.tally().samples for trace in chart.traces.values())
        every = round((end - start) * len(chart.traces) / _MOST_ROWS, 1) if rows > 2 * _MOST_ROWS else None
        return diagnose(Facts(self._run._origin.load(every or None)), {})


class _NotebookOutput(TextOutput):
    def __init__(self, shell: InteractiveShell, run: Run, names: Sequence[str]) -> None:
        super().__init__(shell, run, names)
        self._feed: Feed = run._origin.feed()
        self._chart_display, self._line_display = DisplayHandle(), DisplayHandle()
        self._was_cleared = False

    def _begin(self, advice: str) -> None:
        line = f"gpunb: recording to {printable(str(self._run.path))}{advice}"
        self._line_display.display({"text/plain": line}, raw=True)
        self._hooks("register_hook")

    def _hooks(self, method: str) -> None:
        if change := getattr(self._shell.display_pub, method, None):
            change(self._notice_clearing)

    def _notice_clearing(self, message: dict[str, Any]) -> dict[str, Any]:
        self._was_cleared |= message.get("msg_type") == "clear_output"
        return message

    def _still(self, wrapper: tuple[str, str] = ("", ""), is_final: bool = False) -> dict[str, Any]:
        chart = self._feed.chart
        data, metadata = still.bundle(
            chart, chart.checked(self._names), wrapper, self._findings(chart) if is_final else ()
        )
        return {"obj": data, "metadata": metadata, "raw": True}

    def _end(self, final: dict[str, Any]) -> None:
        self._hooks("unregister_hook")
        self._line_display.update({}, raw=True)
        # The cell's own clear_output has taken the chart's place away, so it gets a new one.
        if self._was_cleared:
            self._chart_display.update({}, raw=True)
            self._chart_display = DisplayHandle()
            self._chart_display.display(**final)
        else:
            self._chart_display.update(**final)


class PictureOutput(_NotebookOutput):
    def __init__(self, shell: InteractiveShell, run: Run, names: Sequence[str]) -> None:
        super().__init__(shell, run, names)
        self._chart_display.display(**self._still())
        self._begin("")
        self._ticker = Ticker(self._refresh, _PICTURE_SECONDS)

    def _refresh(self) -> bool:
        self._feed.poll()
        self._chart_display.update(**self._still())
        return not self._feed.has_ended

    def finish(self) -> None:
        self._ticker.stop()
        self._feed.poll()
        self._end(self._still(is_final=True))


class LiveOutput(_NotebookOutput):
    def __init__(self, shell: InteractiveShell, run: Run, names: Sequence[str]) -> None:
        from gpunb.views.widget import ChartWidget

        super().__init__(shell, run, names)
        self._final: dict[str, Any] = {}
        self._widget = ChartWidget(self._feed, names, is_replaced_at_end=True)
        self._chart_display.display(self._widget)
        self._begin(
            " · No plot? Use --display picture, or gpunb.watch() in another notebook. Kernel died? See gpunb.last()."
        )

    def finish(self) -> None:
        # The final output leaves the widget's mimetype out, or a new kernel would show "model not found".
        self._final = self._still(self._widget.finish(self._repeat), is_final=True)
        self._end(self._final)
        del self._run  # The widget stays open, and must not keep the run's frames with it.

    def _repeat(self) -> None:
        if self._final:
            self._chart_display.update(**self._final)


def prepare_output(shell: InteractiveShell, display: str) -> type[TextOutput]:
    """Load all that an output needs, so that the loading is not recorded as the cell's own time."""
    if getattr(shell, "kernel", None) is None:
        return TextOutput
    if display == "picture":
        return PictureOutput
    import_module("gpunb.views.widget").library()
    return LiveOutput
