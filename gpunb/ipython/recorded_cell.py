"""One cell under `%%gpulog`, or many after `%gpulog on`. Once started, no fault of gpunb's reaches it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from gpunb.errors import DeviceError, LogError
from gpunb.ipython import flags
from gpunb.messages import say
from gpunb.recording.request import make_request
from gpunb.recording_run import Recording
from gpunb.text import printable

if TYPE_CHECKING:
    from gpunb.ipython.outputs import TextOutput


class RecordedCell:
    def __init__(self, shell: InteractiveShell, line: str, cell: str = "") -> None:
        self._cell = cell.lstrip()
        self._shell, self._flags = shell, flags.parse(line)
        self._output: TextOutput | None = None
        output_kind = None
        if self._flags.display != "none":
            with _reported("The plot cannot be shown"):
                from gpunb.ipython.outputs import prepare_output

                output_kind = prepare_output(shell, self._flags.display)
        self._run = self._start()
        try:
            self._bind()
            if output_kind:
                with _reported("The plot cannot be shown"):
                    self._output = output_kind(shell, self._run, self._flags.measurement)
        except KeyboardInterrupt as interrupt:
            self.finish(interrupt)
            raise

    @property
    def is_recording(self) -> bool:
        return self._run.status == "recording"

    def _start(self) -> Recording:
        given, namespace = self._flags, self._shell.user_ns
        if given.cluster and given.cluster not in namespace:
            raise UsageError(
                f"--cluster takes the variable that holds a Dask client, and there is no {given.cluster!r}."
            )
        try:
            request = make_request(given.name, given.interval, given.gpus, given.file, given.source)
            return Recording(
                request,
                namespace.get(given.cluster),
                self._shell.user_global_ns,
                not given.no_code,
                self._cell,
            )
        except (DeviceError, LogError) as error:
            # IPython shows this line in place of a traceback through gpunb.
            line = printable(f"{type(error).__name__}: {error}")
            error._render_traceback_ = lambda: [line]  # type: ignore[union-attr]
            raise
        except (ValueError, TypeError) as error:
            raise UsageError(str(error)) from None

    def _bind(self) -> None:
        if self._flags.output:
            self._shell.user_ns[self._flags.output] = self._run

    def finish(self, error: BaseException | None) -> None:
        try:
            self._run.__exit__(None if error is None else type(error), error, None)
        finally:
            self._bind()  # The cell may have used the name for something else.
            if self._output:
                with _reported("The plot could not be finished"):
                    self._output.finish()


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"{what} ({error!r}). The recording is not affected: see gpunb.last().")
