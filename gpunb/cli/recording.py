"""`gpunb record`: the command keeps its input, its output, its signals and its exit status."""

import os
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from gpunb.formats.model import Status
from gpunb.messages import say, write_to_stderr
from gpunb.recording import launcher
from gpunb.recording.request import DEFAULT_INTERVAL, make_request
from gpunb.recording_run import Recording
from gpunb.text import printable, reason_of

_PASSED_ON = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_POLITE = ("SIGINT", "SIGTERM", "SIGHUP")


def record(options: Namespace) -> int:
    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    interval = DEFAULT_INTERVAL if options.interval is None else options.interval
    request = make_request(
        options.name, interval, options.gpus, options.file, options.source, options.max_bytes, options.backups
    )
    run = Recording(request)
    code, status = _run(program) if program else _wait(run)
    run._end(status)
    # Of many ranks one speaks, or each would read all the others' logs.
    if not (request.is_directory and launcher.rank()):
        try:
            write_to_stderr(f"{run}\nLog: {printable(str(run.path))}\n")
        except Exception as error:
            say(f"There is no summary: {reason_of(error)}")
    return code


def _wait(run: Recording) -> tuple[int, Status]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        say(f"Recording to {run.path} until interrupted.")
        while run.status == "recording":
            time.sleep(0.2)
    return int(run.status == "died"), "finished"


def _is_in_the_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _run(program: Sequence[str]) -> tuple[int, Status]:
    child: subprocess.Popen[bytes] | None = None
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        # A terminal sends its keys to the command too, and twice would mean something else.
        if child and not (signal.Signals(number).name in _FROM_THE_KEYBOARD and _is_in_the_foreground()):
            child.send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # Under nohup, the command ignores it too.
            signal.signal(number, pass_on)
    try:
        child = subprocess.Popen(program, close_fds=False)
    except OSError as error:
        say(f"Cannot run {program[0]!r}: {reason_of(error)}.")
        return 127 if isinstance(error, FileNotFoundError) else 126, "failed"
    for number in received[:]:
        child.send_signal(number)
    code = child.wait()
    polite = {getattr(signal, name, None) for name in _POLITE}
    if code == 0:
        return 0, "finished"
    status: Status = "interrupted" if polite & {-code, *received} else "died" if code < 0 else "failed"
    return 128 - code if code < 0 else code, status
