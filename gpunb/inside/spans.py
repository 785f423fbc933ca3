"""Spans and marks: the user's own names for stretches and moments of a run."""

import functools
import inspect
import itertools
import os
from collections.abc import Callable
from contextlib import aclosing
from contextvars import ContextVar
from types import TracebackType
from typing import Any, NamedTuple, TypeVar, cast

from gpunb.inside import allocators, companion
from gpunb.recording import channel, launcher
from gpunb.recording.clock import steady
from gpunb.recording.request import LONGEST_NAME

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Open(NamedTuple):
    span: "Span"
    event: dict[str, object] | None
    """None if no run was active when it began."""
    before: list[allocators.Figures]


_open: ContextVar[tuple[_Open, ...]] = ContextVar("gpunb spans", default=())
_numbers = itertools.count(1)
_outermost: list[_Open] = []
"""A cell's span under `%gpulog on`, which is open for all threads and tasks."""


def _depth() -> int:
    return sum(entry.event is not None for entry in (*_outermost, *_open.get()))


class Span:
    """A context manager and a decorator. One object may be entered many times, from any thread or task."""

    def __init__(self, name: object, sync: bool) -> None:
        self._name, self._sync = str(name)[:LONGEST_NAME], sync

    def __enter__(self) -> None:
        _open.set((*_open.get(), self.begin(_depth())))

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        entries = _open.get()
        if own := next((entry for entry in reversed(entries) if entry.span is self), None):
            _open.set(tuple(entry for entry in entries if entry is not own))
            self.end(own, may_wait=kind is None)

    def begin_outermost(self) -> _Open:
        _outermost.append(entry := self.begin(0))
        return entry

    def end_outermost(self, entry: _Open) -> None:
        _outermost.clear()
        self.end(entry)

    def begin(self, depth: int) -> _Open:
        if not channel.is_recording():
            return _Open(self, None, [])
        if self._sync:
            allocators.synchronize()
        before = companion.report_allocators()
        event = {"kind": "span", "id": f"{os.getpid()}-{next(_numbers)}", "name": self._name, "depth": depth}
        event |= {"rank": launcher.rank(), "start": steady(), "end": None}
        channel.send(event)
        return _Open(self, event, before)

    def end(self, entry: _Open, may_wait: bool = False) -> None:
        if entry.event is None:
            return
        try:
            if self._sync and may_wait:
                allocators.synchronize()
        finally:
            end = steady()
            # A device that was not read at the start may have had its peak before.
            known = {figures.ordinal for figures in entry.before}
            after = [
                figures for figures in companion.report_allocators() if not known or figures.ordinal in known
            ]
            channel.send({**entry.event, "end": end, "peaks": allocators.risen_peaks(entry.before, after)})

    def __call__(self, function: _Function) -> _Function:
        async def awaited(*arguments: Any, **options: Any) -> Any:
            with self:
                return await function(*arguments, **options)

        async def streamed(*arguments: Any, **options: Any) -> Any:
            entry = self.begin(_depth())
            try:
                async with aclosing(function(*arguments, **options)) as items:
                    async for item in items:
                        yield item
            finally:
                self.end(entry)

        def iterated(*arguments: Any, **options: Any) -> Any:
            entry = self.begin(_depth())
            try:
                return (yield from function(*arguments, **options))
            finally:
                self.end(entry)

        def called(*arguments: Any, **options: Any) -> Any:
            with self:
                return function(*arguments, **options)

        kinds = (
            (inspect.iscoroutinefunction, awaited),
            (inspect.isasyncgenfunction, streamed),
            (inspect.isgeneratorfunction, iterated),
        )
        wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function)), called)
        return cast(_Function, functools.wraps(function)(wrapper))


def span(name: str, sync: bool = False) -> Span:
    """Name a stretch of every active run, as `with span("epoch"):` or `@span("step")`. Without one, do nothing.

    Args:
        name: What to call it. Many spans may share a name.
        sync: Wait for the framework's device at both ends. GPUs work asynchronously, so without this
            a span ends when its work has been queued, not when it is done.
    """
    if callable(name):
        raise TypeError('gpunb.span needs a name, as in @gpunb.span("step").')
    return Span(name, sync)


def mark(name: str) -> None:
    """Name this moment in every active run. Without one, do nothing."""
    if channel.is_recording():
        channel.send(
            {"kind": "mark", "name": str(name)[:LONGEST_NAME], "time": steady(), "rank": launcher.rank()}
        )
