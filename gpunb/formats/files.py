"""Which files a path stands for, and which worker each one is."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpunb.errors import LogError
from gpunb.text import printable

_SUFFIXES = re.compile(r"(?:\.gpu(?=\.log))?(?:\.[A-Za-z]\w{0,7})?(?:\.gz)?$")


class LogFile(NamedTuple):
    origin: Path | bytes
    worker: str
    """For a log that does not name its machine."""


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
        LogFile(path, stem if uses[stem := stem_of(path.name)] == 1 else path.relative_to(root).as_posix())
        for path in paths
    ]
