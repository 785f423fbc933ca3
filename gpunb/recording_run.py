"""A run that this process started, and can stop."""

from __future__ import annotations

import math
from types import TracebackType
from typing import TYPE_CHECKING, Any

from gpunb import finding_runs
from gpunb.formats.model import OUT_OF_GPU_MEMORY, RunInfo, Status
from gpunb.inside.companion import Accompaniment
from gpunb.inside.lines import LineWatcher
from gpunb.inside.out_of_memory import is_out_of_gpu_memory
from gpunb.messages import say
from gpunb.origin import origin_of
from gpunb.recording import client
from gpunb.recording.request import Request
from gpunb.run import Run

if TYPE_CHECKING:
    from gpunb.cluster.dask_client import ClusterRecording


class Recording(Run):
    """What `record` and `start` return: a `Run` with `stop()`, and a context manager."""

    def __init__(
        self,
        request: Request,
        cluster: Any = None,
        namespace: dict[str, Any] | None = None,
        code: bool = True,
        cell: str = "",
    ) -> None:
        self._cluster: ClusterRecording | None = None
        if cluster is not None:
            from gpunb.cluster.dask_client import ClusterRecording

            self._cluster = ClusterRecording(cluster, request)
            request = self._cluster.own_request
        self._ticket, self._warnings_shown = client.begin(request), 0
        path = self._ticket.path
        assert path
        origin = origin_of(path, RunInfo(request.id, **request.about))
        self._ticket.on_move = origin.follow
        super().__init__(origin)
        if self._cluster:
            self._cluster.start(self._ticket)
        finding_runs.own_runs.append((request.name, origin))
        watcher = None if namespace is None else LineWatcher(request.id, namespace, code, cell)
        self._accompaniment: Accompaniment | None = Accompaniment(request.id, watcher)
        self._show_warnings()

    @property
    def name(self) -> str | None:
        return self._ticket.request.name

    @property
    def status(self) -> Status:
        return self._ticket.status

    @property
    def notes(self) -> list[str]:
        # A full disk or a dead sampler cannot put its own note in the log.
        noted = super().notes
        return noted + [
            text for text in self._ticket.warnings if not any(note.endswith(text) for note in noted)
        ]

    def stop(self) -> Recording:
        """Take the last sample and close the log. Calling it again does nothing."""
        self._end("finished")
        return self

    def _end(self, status: Status, cause: str | None = None) -> None:
        accompaniment, self._accompaniment = self._accompaniment, None
        try:
            if accompaniment:
                accompaniment.end()
                if self._cluster:
                    self._cluster.stop(status)
        finally:
            self._ticket.stop(status, cause)
            self._seen_at = -math.inf
        self._show_warnings()

    def _show_warnings(self) -> None:
        fresh = self._ticket.warnings[self._warnings_shown :]
        self._warnings_shown += len(fresh)
        for text in fresh:
            say(text)

    def __enter__(self) -> Recording:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._end("finished")
        elif isinstance(error, Exception | SystemExit):
            self._end("failed", OUT_OF_GPU_MEMORY if is_out_of_gpu_memory(error) else None)
        else:
            self._end("interrupted")
