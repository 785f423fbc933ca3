"""The one writer of a run's log, shared by the sampler's threads."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from gpunb.formats.gpulog_writer import record_line
from gpunb.formats.model import Note
from gpunb.messages import logger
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
        self._standing: dict[object, str] = {}
        """Records that each new part of the log repeats, so that it stands alone."""
        self._owed = ""
        """Records that must reach the file, unlike a sample that found no room."""
        self.has_ended = False

    def open(self, file: LogFile, tell_new_path: Callable[[Path], None]) -> None:
        with self._lock:
            self._file, self._tell_new_path = file, tell_new_path
            self.write("")

    def write(self, text: str) -> bool:
        with self._lock:
            if self._file is None:
                return False
            try:
                if self._file.is_full(len(self._owed) + len(text)):
                    self.rescue_if_deleted()
                    self._file.rotate("".join(self._standing.values()))
                    self._owed = ""
                self._file.append(self._owed + text)
            except OSError as error:
                cause = f"{self._file.path} could not be written: {reason_of(error)}"
                self._remember(Note(f"Samples were lost, because {cause}. What was written is intact.", True))
                return False
            self._owed = ""
            return True

    def rescue_if_deleted(self) -> None:
        with self._lock:
            if self._file and self._file.is_deleted():
                what = f"The log {self._file.path} was deleted while it was recorded"
                try:
                    self._file.rescue()
                except OSError as error:
                    self._remember(Note(f"{what}, and no copy could be made: {reason_of(error)}.", True))
                else:
                    self._tell_new_path(self._file.path)
                    self._remember(Note(f"{what}, so it goes on in a copy at {self._file.path}.", True))

    def declare(self, key: object, kind: str, content: object) -> None:
        """Write a record that holds until `key` is declared again or retracted."""
        with self._lock:
            self._standing[key] = record_line(kind, content)
            self._owed += self._standing[key]
            self.write("")

    def retract(self, key: object) -> None:
        with self._lock:
            self._standing.pop(key, None)

    def note(self, text: str, urgent: bool = False) -> None:
        with self._lock:
            if self._remember(Note(text, urgent)):
                self.write("")

    def _remember(self, note: Note) -> bool:
        if self.has_ended or note in self._notes or len(self._notes) >= _MOST_NOTES:
            return False
        self._notes.add(note)
        self._standing[note] = record_line("note", note._asdict())
        self._owed += self._standing[note]
        (logger.warning if note.urgent else logger.info)("%s", note.text)
        if note.urgent:
            self._warn(note.text)
        return True

    def end(self, ending: Mapping[str, object]) -> bool:
        """Close the log, and return whether it got its last record."""
        with self._lock:
            self.rescue_if_deleted()
            if self._file:
                self._file.max_bytes = None  # A part of its own for the last line would hold no sample.
            is_whole = self.write(record_line("end", ending))
            if self._file:
                self._file.close()
            self._file, self.has_ended = None, True
            return is_whole
