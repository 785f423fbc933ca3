"""`%%gpulog`.

A cell magic would have to run its body itself, which breaks `await`, `;` and tracebacks. So the magic's
line is replaced by a call that starts the run, IPython runs the cell as usual, and an event ends the run.
"""

import ast
import inspect
import re
import threading
from collections.abc import Iterator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell

from gpunb.ipython import flags
from gpunb.ipython.every_cell import EveryCell

if TYPE_CHECKING:
    from gpunb.ipython.recorded_cell import RecordedCell

_MAGIC_LINE = re.compile(r"%%gpulog(?:\s+(.*?))?\s*", re.DOTALL)
_ATTRIBUTE = "_gpunb_magic"
_HELP = """Record the GPUs while this cell runs, plot them live, and keep the run.

    %%gpulog -o run
    train()

    run.df      # every sample, as a DataFrame

"""


class _OpenCell(NamedTuple):
    cell: "RecordedCell"
    result: ExecutionResult
    thread: int


def _running_cells() -> Iterator[ExecutionResult]:
    """Yield the cells that this thread is inside, innermost first: `%%capture` runs one within another."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "run_code" and isinstance(
            result := frame.f_locals.get("result"), ExecutionResult
        ):
            yield result


def _source_of(result: ExecutionResult) -> str:
    return (result.info and result.info.raw_cell) or ""


class _Magic:
    # Keeps a terminal from transforming half-typed input, and so from running the magic's line alone.
    has_side_effects = True

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._open: list[_OpenCell] = []
        self.every_cell = EveryCell(shell)

    def __call__(self, lines: list[str]) -> list[str]:
        """Transform a cell, keeping its line numbers."""
        if not lines or not (match := _MAGIC_LINE.fullmatch(lines[0])) or match[1] in ("?", "??"):
            return lines
        start = f"get_ipython().run_cell_magic('gpulog', {match[1] or ''!r}, ...)\n"
        return [start, *self._python_of("".join(lines[1:])).splitlines(keepends=True)]

    def _python_of(self, body: str) -> str:
        if not body.strip():
            return ""
        python: str = self._shell.input_transformer_manager.transform_cell(body)
        if (
            len(python.splitlines()) == 1 and self._shell.prefilter_manager
        ):  # As in a bare cell, a lone `ls` is a magic.
            python = self._shell.prefilter_manager.prefilter_lines(python.rstrip("\n")) + "\n"
        return "\n" * body[: -len(body.lstrip())].count("\n") + python

    def run(self, line: str, body: str | EllipsisType) -> Any:
        from gpunb.ipython.recorded_cell import RecordedCell

        if isinstance(body, str):
            return self._run_body(line, body)
        if (result := next(_running_cells(), None)) is None:
            raise UsageError("%%gpulog only works in a cell that IPython runs. Use gpunb.record here.")
        self._open.append(
            _OpenCell(RecordedCell(self._shell, line, _source_of(result)), result, threading.get_ident())
        )
        return None

    def _run_body(self, line: str, body: str) -> Any:
        """Run a body as `%%time` does, for a caller of `run_cell_magic`."""
        from gpunb.ipython.recorded_cell import RecordedCell

        shell: Any = self._shell
        source = shell.transform_cell(body)
        name = shell.compile.cache(source, shell.execution_count, raw_code=body)
        tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
        has_value = tree.body and isinstance(tree.body[-1], ast.Expr) and not source.rstrip().endswith(";")
        last = shell.compile(ast.Expression(tree.body.pop().value), name, "eval") if has_value else None
        code, cell = shell.compile(tree, name, "exec"), RecordedCell(shell, line)
        try:
            exec(code, shell.user_global_ns, shell.user_ns)
            value = last and eval(last, shell.user_global_ns, shell.user_ns)
        except BaseException as error:
            cell.finish(error)
            raise
        cell.finish(None)
        return value

    def after_cell(self, result: ExecutionResult | None) -> None:
        # An interrupt during `await` can leave IPython without a result.
        for entry in self._left_behind():
            if result is None or entry.result is result:
                self._finish(entry, KeyboardInterrupt() if result is None else None)

    def after_anything(self) -> None:
        """End the run of a silent cell, for which IPython fires no `post_run_cell`."""
        for entry in self._left_behind():
            if entry.result.info and entry.result.info.silent:
                self._finish(entry, None)

    def _left_behind(self) -> list[_OpenCell]:
        if not self._open:
            return []
        running = list(_running_cells())
        own = (entry for entry in reversed(self._open) if entry.thread == threading.get_ident())
        return [entry for entry in own if not any(entry.result is result for result in running)]

    def _finish(self, entry: _OpenCell, error: BaseException | None) -> None:
        self._open.remove(entry)
        entry.cell.finish(entry.result.error_in_exec or entry.result.error_before_exec or error)


def load(shell: InteractiveShell) -> None:
    magic: _Magic | None = getattr(shell, _ATTRIBUTE, None)
    if magic is None:
        # The events stay for good, since a recorded cell may itself unload or reload the extension.
        setattr(shell, _ATTRIBUTE, magic := _Magic(shell))
        shell.events.register("post_run_cell", magic.after_cell)
        shell.events.register("post_execute", magic.after_anything)
    if magic not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(magic)
    magic.every_cell.is_loaded = True

    def gpulog(line: str, cell: str | EllipsisType) -> Any:
        return magic.run(line, cell)

    gpulog.__doc__ = _HELP + flags.parser().format_help()
    shell.register_magic_function(gpulog, "cell")
    shell.register_magic_function(magic.every_cell.switch, "line", "gpulog")


def unload(shell: InteractiveShell) -> None:
    if (magic := getattr(shell, _ATTRIBUTE, None)) and magic in shell.input_transformers_cleanup:
        magic.every_cell.is_loaded = False
        shell.input_transformers_cleanup.remove(magic)
        for kind in ("cell", "line"):
            shell.magics_manager.magics[kind].pop("gpulog", None)
