"""Which files a path stands for, and which worker each one is."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpunb.errors import LogError
from gpunb.formats.attempts import attempts_among, entries_of
from gpunb.formats.gpulog_writer import SIGNATURE
from gpunb.text import counted, printable

_HEAD_BYTES = 96
_SUFFIXES = re.compile(r"(?:\.gpu(?=\.log))?(?:\.[A-Za-z]\w{0,7})?(?:\.gz)?$")


class LogFile(NamedTuple):
    origin: Path | bytes
    worker: str
    """For a log that does not name its machine."""
    head: bytes = b""
    """The first bytes of one of gpunb's own logs, which tell it from any other even after it is renamed."""


def log_file(path: Path, worker: str) -> LogFile:
    with suppress(OSError), path.open("rb") as file:
        if (head := file.read(_HEAD_BYTES)).startswith(SIGNATURE.encode()):
            return LogFile(path, worker, head)
    return LogFile(path, worker)


def newest_attempt(
    files: Sequence[LogFile], containing: str | None = None
) -> tuple[list[LogFile], list[str]]:
    """Keep one launch's logs of a directory, the newest or that of a run's id, and say what is left out."""
    own = [file.origin for file in files if file.head and isinstance(file.origin, Path)]
    attempts = attempts_among([entry for entry in entries_of(own) if entry.info.has_siblings])
    is_wanted = (
        attempt for attempt in attempts if containing in (None, *(entry.info.id for entry in attempt))
    )
    wanted = next(is_wanted, [])
    others = [entry for attempt in attempts if attempt is not wanted for entry in attempt]
    left_out = {entry.path for entry in others}
    if containing:
        return [file for file in files if file.origin in {entry.path for entry in wanted}], []
    example = printable(others[0].path.name) if others else ""
    note = f"Left out {counted(len(attempts) - 1, 'earlier attempt')} in this directory, such as {example}."
    return [file for file in files if file.origin not in left_out], [note] * bool(others)


def stem_of(name: str) -> str:
    name = name.encode(errors="replace").decode()  # A file name need not be valid text.
    return _SUFFIXES.sub("", name) or name


def is_pattern(path: Path) -> bool:
    return re.search(r"[*?\[]", str(path)) is not None and not path.exists()


def files_at(path: Path) -> list[LogFile]:
    """List a file, all that a directory holds, or what a glob matches. None may exist yet."""
    if is_pattern(path):
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
        return _named(sorted({file for match in matches for file in _below(match)}, key=_natural_order))
    return _named(sorted(_below(path), key=_natural_order))


def existing_files_at(path: Path) -> list[LogFile]:
    if found := files_at(path):
        return found
    cause = (
        "no file matches it"
        if is_pattern(path)
        else "it holds no files"
        if path.is_dir()
        else "it does not exist"
    )
    if path.exists() and not path.is_dir():
        cause = "it is not a regular file. Save its output in one, or pass it as an open file"
    raise LogError(f"Cannot read {printable(str(path))}: {cause}. Check the path.")


def _below(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [
            file for name in names if not name.startswith(".") and (file := Path(folder, name)).is_file()
        ]
    return found


def _natural_order(path: Path) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", str(path))]


def _named(paths: Sequence[Path]) -> list[LogFile]:
    uses = Counter(stem_of(path.name) for path in paths)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [
        log_file(path, stem if uses[stem := stem_of(path.name)] == 1 else path.relative_to(root).as_posix())
        for path in paths
    ]
