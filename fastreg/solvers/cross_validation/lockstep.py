"""Run several ordinary solvers in lockstep, so that one read of the rows serves a pass of each.

Each task has a thread, which only keeps its place: one runs at a time, until it asks for a pass.
When all have asked, the caller's thread makes that pass and hands out the results in order. So
nothing depends on timing, and a stream never has two readers.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.block import Block
from fastreg.data.source import Loader, Result, Source, View
from fastreg.data.threads import count_threads


class _Request(NamedTuple):
    source: Source  # with the task's own settings
    function: Callable[[Block], Any]
    merge: Callable[[Any, Any], Any]
    block_rows: int


class _Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class _Abandoned(BaseException):
    """Unwinds a task whose result is no longer wanted."""


class _Shared(View):
    """Its `reduce` waits for the next shared pass. Any other read is a pass of its own."""

    def __init__(self, parent: Source, ask: Callable[[_Request], Any]) -> None:
        super().__init__(parent)
        self._ask, self.seekable = ask, False

    def loaders(self, block_rows: int) -> Iterator[Loader]:
        return self.parent.loaders(block_rows)

    def targets(self) -> Source:
        if self.parent.seekable:  # X stays unread
            return self.parent.targets().changed(seekable=False)
        return super().targets()

    def reduce(
        self,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result] = operator.add,
        block_rows: int | None = None,
    ) -> Result:
        return self._ask(_Request(self.parent, function, merge, block_rows or self.block_rows))


class _Task:
    def __init__(self, work: Callable[[Source], Any], source: Source) -> None:
        self._to_task: SimpleQueue[_Outcome] = SimpleQueue()
        self._from_task: SimpleQueue[_Request | _Outcome] = SimpleQueue()
        self._thread = Thread(None, self._run, "fastreg-fold", (work, source), daemon=True)
        self._running = False
        self._thread.start()

    def _run(self, work: Callable[[Source], Any], source: Source) -> None:
        try:
            self._wait()
            self._from_task.put(_Outcome(work(_Shared(source, self._ask))))
        except BaseException as error:
            self._from_task.put(_Outcome(error=error))

    def _wait(self) -> Any:
        value, error = self._to_task.get()
        if error is not None:
            raise error
        return value

    def _ask(self, request: _Request) -> Any:
        self._from_task.put(request)
        return self._wait()

    def resume(self, answer: Any) -> _Request | _Outcome:
        """Its next request for a pass, or its outcome, once it has run on. Its error is raised."""
        self._running = True
        self._to_task.put(_Outcome(answer))
        message = self._from_task.get()
        self._running = False
        if isinstance(message, _Outcome) and message.error is not None:
            raise message.error
        return message

    def close(self) -> None:
        """A task that Ctrl-C caught running ends by itself, when it next asks for a pass."""
        self._to_task.put(_Outcome(error=_Abandoned()))
        if not self._running:
            self._thread.join()


def _each_of(functions: list[Callable[[Block], Any]], block: Block) -> list[Any]:
    return [function(block) for function in functions]


def _merge_each(merges: list[Callable[[Any, Any], Any]], a: list[Any], b: list[Any]) -> list[Any]:
    return [merge(*pair) for merge, *pair in zip(merges, a, b, strict=True)]


@np.errstate(all="ignore")  # as in the solvers, which find overflow in the results
def _serve(requests: list[_Request]) -> list[Any]:
    """The answers, from one pass on as few threads and as long blocks as any request asks for."""
    sources, functions, merges, block_rows = map(list, zip(*requests, strict=True))
    counters = {id(counter): counter for source in sources for counter in source.counters}
    source = min(sources, key=lambda source: count_threads(source.n_jobs))
    return source.with_settings(counters=tuple(counters.values())).reduce(
        partial(_each_of, functions), partial(_merge_each, merges), max(block_rows)
    )


def in_lockstep(source: Source, works: Sequence[Callable[[Source], Result]]) -> list[Result]:
    """`work(source)` for each work, in as many passes as the longest of them takes."""
    if len(works) == 1:
        return [works[0](source)]
    tasks: list[_Task] = []
    try:
        tasks.extend(_Task(work, source) for work in works)
        latest: list[Any] = [task.resume(None) for task in tasks]
        while waiting := [t for t, message in enumerate(latest) if isinstance(message, _Request)]:
            # Tasks that read y in different ways cannot share blocks.
            served = [
                t for t in waiting if latest[t].source.encode == latest[waiting[0]].source.encode
            ]
            answers = _serve([latest[t] for t in served])
            for t in served:
                latest[t] = tasks[t].resume(answers.pop(0))
        return [outcome.value for outcome in latest]
    finally:
        for task in tasks:
            task.close()
