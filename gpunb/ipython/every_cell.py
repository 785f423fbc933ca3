"""`%gpulog on`: one run in the background, with a span for each cell."""

from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

if TYPE_CHECKING:
    from gpunb.ipython.recorded_cell import RecordedCell


class EveryCell:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._recording: RecordedCell | None = None
        self._open: list[tuple[Any, Any, Any]] = []
        """Each running cell's info, its span and the span's entry."""
        self.is_loaded = True
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def switch(self, line: str) -> None:
        """Record every cell from here on, each as a span of one run.

        %gpulog on [the flags of %%gpulog]
        %gpulog off
        """
        from gpunb.ipython.recorded_cell import RecordedCell

        word, *flags = line.split(None, 1) or [""]
        if word not in ("on", "off"):
            raise UsageError("%gpulog takes on or off. To record one cell, put %%gpulog on its first line.")
        if word == "on" and self._recording and self._recording.is_recording:
            raise UsageError("Every cell is being recorded already. End that with %gpulog off.")
        self._finish()
        if word == "on":
            self._recording = RecordedCell(self._shell, "".join(flags))

    def _finish(self) -> None:
        recording, self._recording = self._recording, None
        if recording:
            recording.finish(None)

    def _before_cell(self, info: Any) -> None:
        # A cell inside a cell, as under %%capture, is part of the outer one.
        if self._recording and not self._open and not info.raw_cell.strip().startswith("%gpulog off"):
            from gpunb.inside.spans import Span

            span = Span(f"cell {self._number(info)}", sync=False)
            self._open.append((info, span, span.begin_outermost()))

    def _number(self, info: Any) -> int:
        # IPython 9 counts a cell before it runs, and IPython 8 afterwards.
        history = self._shell.history_manager
        is_counted = history is not None and len(history.input_hist_raw) < self._shell.execution_count
        return int(self._shell.execution_count) - is_counted

    def _after_cell(self, result: Any) -> None:
        if self._open and (result is None or result.info is self._open[-1][0]):
            _, span, entry = self._open.pop()
            span.end_outermost(entry)
        # Only now is it clear that the cell unloaded the extension, and did not reload it.
        if not self.is_loaded:
            self._finish()
