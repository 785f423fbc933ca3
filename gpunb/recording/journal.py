"""The one writer of a run's log, shared by the sampler's threads."""

import threading
from collections.abc import Callable

from gpunb.formats.gpulog_writer import record_line
from gpunb.formats.model import Note, Status
from gpunb.recording.log_file import LogFile
from gpunb.text import reason_of

_MOST_NOTES = 200


class Journal:
    """Holds notes back until there is a file, and outlasts a disk that fills and is freed again."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._lock = threading.RLock()
        self._file: LogFile | None = None
        self._notes: set[Note] = set()
        self._owed = ""
        """Records that must reach the file, unlike a sample that found no room."""
        self.has_ended = False

    def open(self, file: LogFile) -> None:
        with self._lock:
            self._file = file
            self.write("")

    def write(self, text: str) -> bool:
        with self._lock:
            if self._file is None:
                return False
            try:
                self._file.append(self._owed + text)
            except OSError as error:
                self._remember(
                    Note(
                        f"Samples were lost, because {self._file.path} could not be written: "
                        f"{reason_of(error)}. What was written is intact.",
                        urgent=True,
                    )
                )
                return False
            self._owed = ""
            return True

    def record(self, kind: str, content: object) -> None:
        with self._lock:
            self._owed += record_line(kind, content)
            self.write("")

    def note(self, text: str, urgent: bool = False) -> None:
        with self._lock:
            if self._remember(Note(text, urgent)):
                self.write("")

    def _remember(self, note: Note) -> bool:
        if self.has_ended or note in self._notes or len(self._notes) >= _MOST_NOTES:
            return False
        self._notes.add(note)
        self._owed += record_line("note", note._asdict())
        if note.urgent:
            self._warn(note.text)
        return True

    def end(self, status: Status) -> bool:
        """Close the log, and return whether it got its last record."""
        with self._lock:
            if self._file and self._file.is_deleted():
                self.note(f"The log {self._file.path} was deleted while it was recorded.", urgent=True)
            is_whole = self.write(record_line("end", {"status": status}))
            if self._file:
                self._file.close()
            self._file, self.has_ended = None, True
            return is_whole
