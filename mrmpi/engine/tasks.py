"""The thread that runs a rank's tasks, and the gate through which they change what is saved."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

_GRACE_SECONDS = 3.0


class CancelledError(BaseException):
    """Ends a task whose action has failed, or whose rival has won."""


class Gate:
    """Lets one task at a time change what a checkpoint saves, and none during a checkpoint."""

    def __init__(self) -> None:
        self.occupied = self._closed = self._broken = False
        self._changed = threading.Condition()

    def enter(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._broken or not (self._closed or self.occupied))
            self.occupied = True

    def leave(self) -> None:
        with self._changed:
            self.occupied = False
            self._changed.notify_all()

    def break_open(self) -> None:
        self._broken = True
        self.set_closed(False)

    def set_closed(self, closed: bool) -> None:
        with self._changed:
            self._closed = closed
            self._changed.notify_all()


class Answer:
    """What a task waits for from the engine's thread."""

    def __init__(self) -> None:
        self._box: SimpleQueue[Any] = SimpleQueue()
        self.give, self.ticket = self._box.put, int.from_bytes(os.urandom(8))

    def wait(self) -> Any:
        if isinstance(value := self._box.get(), BaseException):
            raise value
        return value


def outcome_of(function: Callable[[], Any]) -> Any:
    """Its result or its exception, for an `Answer`."""
    try:
        return function()
    except Exception as error:
        return error


class TaskThread:
    """Runs tasks in order, away from the thread that must stay free to join waves."""

    def __init__(self, variables: Context | None = None) -> None:
        self._variables = variables or Context()  # Each thread starts with a copy of them.
        self.error: BaseException | None = None
        self.gate = Gate()
        self.answers: dict[int, Answer] = {}  # by ticket
        self._unfinished: set[object] = set()
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._cancelled = self._news = False
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return bool(self._unfinished)

    def submit(self, task: Callable[[], None]) -> None:
        """The task must be a new object."""
        self._unfinished.add(task)
        self._queue.put(task)
        if self._thread is None:
            self.go_on_without_current()

    def run_aside(self, task: Callable[[], None]) -> None:
        """Run a task now, on a thread that nothing will wait for."""
        self._unfinished.add(task)
        self._create_thread("mrmpi backup", partial(self._run, task)).start()

    def go_on_without_current(self) -> None:
        """Leave the running task its thread, and start another for the rest."""
        self._thread = self._create_thread("mrmpi task", self._run_queue)
        self._thread.start()

    def notify(self) -> None:
        """For tasks: say that there is a reason to join a wave."""
        if not self._news:
            self._news = True
            self._errands.put(None)

    def check(self) -> None:
        """For tasks: stop here if the action has failed."""
        if self._cancelled:
            raise CancelledError

    @contextmanager
    def changing(self) -> Iterator[None]:
        """For tasks. No checkpoint sees a part of what is done inside."""
        self.gate.enter()
        self.check()
        yield  # After an error the gate stays occupied, since the change is half made.
        self.gate.leave()
        self.notify()

    @contextmanager
    def answer(self) -> Iterator[Answer]:
        """For tasks. If the action fails, waiting for it ends."""
        answer = Answer()
        self.answers[answer.ticket] = answer
        try:
            self.check()
            yield answer
        finally:
            del self.answers[answer.ticket]

    def delegate(self, errand: Callable[[], None]) -> None:
        """For tasks: have the engine's thread, which alone calls MPI, run `errand`."""
        with self.answer() as answer:
            self._errands.put(lambda: answer.give(outcome_of(errand)))
            answer.wait()

    def pause(self, seconds: float) -> None:
        """For the engine: sleep, but wake for news or to run an errand."""
        try:
            errand = self._errands.get(timeout=seconds)
        except Empty:
            return
        if errand is not None:
            errand()

    def take_news(self) -> bool:
        news, self._news = self._news, False
        return news

    def stop(self) -> None:
        """Drop the tasks that have not begun. One that is stuck is left behind."""
        self._cancelled = True
        self._queue.put(None)
        self.gate.break_open()
        for answer in list(self.answers.values()):
            answer.give(CancelledError())

    def join(self) -> None:
        if self._thread:
            self._thread.join(_GRACE_SECONDS)

    def _create_thread(self, name: str, run: Callable[[], None]) -> threading.Thread:
        return threading.Thread(target=run, name=name, daemon=True, context=self._variables.copy())

    def _run_queue(self) -> None:
        while self._thread is threading.current_thread() and self.error is None:
            if (task := self._queue.get()) is None:
                return
            self._run(task)
            del task  # Its records must not outlive it.

    def _run(self, task: Callable[[], None]) -> None:
        OWN_TASKS.set(self)
        try:
            self.check()
            task()
        except BaseException as error:
            self.error = self.error or error
        self._unfinished.remove(task)
        self.notify()


# A task may outlive its action, and must then not be taken for one of the next.
OWN_TASKS: ContextVar[TaskThread] = ContextVar("tasks")
