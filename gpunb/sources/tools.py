"""Running a vendor's command-line tool so that it can neither hang the sampler nor outlive it."""

import os
import queue
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from gpunb.formats import limits
from gpunb.formats.parser import Parser
from gpunb.text import printable

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")
_MOST_WAITING_LINES = 100_000


def find(name: str, environ: Mapping[str, str], *elsewhere: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([environ.get("PATH", os.defpath), *elsewhere]))


class Tool:
    """A running tool, whose lines can be waited for with a timeout."""

    def __init__(self, command: Sequence[str], streams: bool = False) -> None:
        """A tool that `streams` gets a terminal, because it may hold back what it writes to a pipe."""
        reading, writing = os.pipe()
        if streams and hasattr(os, "openpty"):
            with suppress(OSError):
                terminal = os.openpty()
                os.close(reading)
                os.close(writing)
                reading, writing = terminal
        self.last_words = ""
        self._lines: queue.Queue[str | None] = queue.Queue()
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=writing, stderr=writing
            )
        except OSError:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        threading.Thread(target=self._listen, args=(reading,), daemon=True).start()

    def _listen(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "rb") as output:  # A terminal ends with an error.
            while (line := output.readline(limits.LINE_BYTES)) and self._lines.qsize() < _MOST_WAITING_LINES:
                self._lines.put(_TERMINAL_CODES.sub("", line.decode(errors="replace")).rstrip("\r\n"))
        self._lines.put(None)

    def lines(self, deadline: float) -> Iterator[str]:
        """Yield lines until the tool ends. Past `deadline`, on the monotonic clock, raise TimeoutError."""
        while True:
            try:
                if (wait := deadline - time.monotonic()) <= 0:
                    raise queue.Empty
                line = self._lines.get(timeout=wait)
            except queue.Empty:
                raise TimeoutError from None
            if line is None:
                self._lines.put(None)
                return
            self.last_words = quoted(line) or self.last_words
            yield line

    def has_lines(self) -> bool:
        return not self._lines.empty()

    def close(self) -> None:
        """End the tool and whatever it started."""
        import psutil

        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.02)
            return
        with suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # A tool that is stuck in its driver cannot be killed.
            self._process.wait(0.2)


def output_of(command: Sequence[str], seconds: float) -> list[str]:
    """Return a tool's lines, whatever its exit status. If it takes too long, end it and raise TimeoutError."""
    tool = Tool(command)
    try:
        return list(islice(tool.lines(time.monotonic() + seconds), _MOST_WAITING_LINES))
    finally:
        tool.close()


def quoted(line: str) -> str:
    return printable(line.strip()[:200])


def offer(parser: Parser, line: str) -> bool:
    """Give a line to a parser, as the reader of a saved file would."""
    with suppress(ValueError):
        return bool(line.strip()) and parser.take(line)
    return False
