"""A stage: every split is read, somewhere, by exactly one attempt that commits."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median_low
from typing import TYPE_CHECKING, Any

from mrmpi.engine.attempt_threads import join_attempt_threads
from mrmpi.engine.attempts import ATTEMPT, Attempt, Commit, Task
from mrmpi.engine.child_processes import kill_child_processes
from mrmpi.engine.events import AttemptTimer
from mrmpi.engine.exchange import NO_SPLIT, Status, Wave
from mrmpi.engine.feeds import Dealer, Feed, Splits
from mrmpi.engine.journal import Name
from mrmpi.engine.origin import ORIGIN
from mrmpi.engine.retries import DEFAULT_ATTEMPTS, is_retryable
from mrmpi.io.store.hosts import HOSTS
from mrmpi.kernels.columns import Column
from mrmpi.phases import CLOCK

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker

Consume = Callable[[int, Iterator[Column]], Commit]
_MIN_LINGER, _MAX_LINGER = 0.002, 0.064  # how long a busy rank with no news stays out of a wave
_SLOW_TIMES, _SLOW_SECONDS = 2, 0.5  # A task is slow after twice the usual time, and this more.
_FIRST_SLOW_SECONDS = 10.0  # while no task has finished
_MOST_RIVALS = 3  # on one rank, since each has a thread and buffers


class Stage:
    """One rank's part. Ranks tell each other of their tasks in the header of each wave.

    A rank with a slow task *offers* it for a backup. From then on, an attempt at that split that
    succeeds must *claim* it, and the first claim wins. Any other commits without asking.
    """

    def __init__(
        self, worker: Worker, name: Name, number: int, feeds: Sequence[Feed], consume: Consume
    ) -> None:
        self._begin = partial(worker.recorder.attempt, worker.rank, number)
        self._worker, self._tasks, self._consume = worker, worker.tasks, consume
        self._splits = Splits(feeds)
        earlier = worker.journal.track(self, name, everywhere=True).values()
        done = {split for splits in earlier for split in splits}
        self._done = sorted(done) if worker.rank == 0 else []
        self._dealer = Dealer(self._splits, done, [s.host for s in worker.seats], worker.rank)
        self._lock = threading.Lock()
        self._queue: deque[int] = deque()
        self._owed: set[int] = set()  # what this rank is to finish: its load
        self._current: Task | None = None
        self._rivals: dict[int, list[Task]] = {}  # all contested splits, with this rank's tasks
        self._seconds: list[float] = []  # of the last few tasks
        self._usual_seconds: float | None = None
        self._some_idle = False

    def saved(self) -> dict[int, Any]:
        return {self._worker.rank: self._done}

    def run(
        self, deliver: Callable[[Any], None], then: Callable[[], None] | None, awaited: bool
    ) -> None:
        """Collective. `then` runs behind this rank's first tasks; it need not be `awaited`."""
        worker, tasks = self._worker, self._tasks
        self._take(self._dealer.pinned + self._dealer.deal([0] * worker.size)[0])
        if then is not None:
            self._owed.update([NO_SPLIT] * awaited)
            tasks.submit(partial(self._run_last, then))
            del then
        worker.on_progress(0, len(self._splits))
        linger, hurry = _MIN_LINGER, False
        while True:
            deadline = time.monotonic() + linger
            while not (tasks.take_news() or hurry) and (self._owed or worker.recovery.cutting):
                if (left := deadline - time.monotonic()) <= 0:
                    break
                tasks.pause(left)
            # The status is taken before the wave looks at what finished tasks have queued.
            wave = worker.wave(self._status(), lambda _, value: deliver(value))
            loads, done = wave.statuses["tasks"].tolist(), int(wave.statuses["done"].sum())
            news = self._hear(wave)
            worker.recovery.after_wave(wave, done)
            finished = done == len(self._splits) and not any(loads)
            if finished and not (wave.backlog or worker.recovery.cutting):
                return
            if done:
                worker.on_progress(done, len(self._splits))
            hand, backup = self._dealer.deal(loads)
            self._take(hand)
            if backup is not None:
                self._back_up(backup)
            quiet_cut = worker.recovery.cutting and not wave.statuses["changing"].any()
            hurry = wave.backlog or news or quiet_cut
            linger = _MIN_LINGER if wave.moved or hand else min(2 * linger, _MAX_LINGER)

    def _take(self, hand: list[int]) -> None:
        self._owed.update(hand)
        self._queue.extend(hand)
        for _ in hand:
            self._tasks.submit(partial(self._run_next))

    def _back_up(self, split: int) -> None:
        self._owed.add(split)
        self._rivals[split].append(task := Task(split, backup=True))
        self._worker.stats.backup_tasks += 1
        self._tasks.run_aside(partial(self._run, task))

    def _status(self) -> Status:
        with self._lock:
            offered, returned = self._offer(), self._give_back()
            ready = (t.split for tasks in self._rivals.values() for t in tasks if t.commit)
            return Status(
                tasks=len(self._owed),
                done=len(self._done),
                changing=self._tasks.gate.occupied,
                wish=self._worker.recovery.wish(),
                offered=offered,
                claimed=next(ready, NO_SPLIT),
                returned=returned,
                microseconds=int(median_low(self._seconds) * 1e6) + 1 if self._seconds else 0,
            )

    def _offer(self) -> int:
        """The running split, if it is slow and a rank is idle, or if it is blocked."""
        task, usual, worker = self._current, self._usual_seconds, self._worker
        if not task or task.commit or not self._can_back_up(task.split):
            return NO_SPLIT
        slow = _FIRST_SLOW_SECONDS if usual is None else _SLOW_TIMES * usual + _SLOW_SECONDS
        blocked = task.still_seconds() > slow and (usual is not None or worker.size == 1)
        late = self._some_idle and time.monotonic() - task.started > slow
        if not (blocked or late) or sum(map(len, self._rivals.values())) >= _MOST_RIVALS:
            return NO_SPLIT
        task.contested, self._current, self._rivals[task.split] = True, None, [task]
        self._owed.remove(task.split)
        self._tasks.go_on_without_current()
        return task.split

    def _give_back(self) -> int:
        """A split that waits here while another rank is idle."""
        if self._some_idle and self._current and self._queue and self._is_free(self._queue[-1]):
            self._owed.remove(split := self._queue.pop())
            return split
        return NO_SPLIT

    def _can_back_up(self, split: int) -> bool:
        is_allowed = self._worker.settings.backups
        if is_allowed is None:
            is_allowed = not self._splits[split][0].has_user_code
        return is_allowed and self._is_free(split)

    def _is_free(self, split: int) -> bool:
        return self._splits[split][0].home is None

    def _hear(self, wave: Wave) -> bool:
        """Learn what the ranks said. Returns whether any split changed hands."""
        statuses, dealer, news = wave.statuses, self._dealer, False
        times = [time for time in statuses["microseconds"].tolist() if time]
        self._usual_seconds = median_low(times) / 1e6 if times else None
        said = statuses[["offered", "claimed", "returned"]].tolist()
        for rank, (offered, claimed, returned) in enumerate(said):
            news |= max(offered, claimed, returned) != NO_SPLIT
            if returned != NO_SPLIT:
                dealer.add(returned)
            if offered != NO_SPLIT:
                self._rivals.setdefault(offered, [])
                dealer.backups[offered] = rank
            if claimed in self._rivals:
                dealer.backups.pop(claimed, None)
                self._decide(claimed, won=rank == self._worker.rank)
        self._some_idle = not (len(dealer) or dealer.backups or statuses["tasks"].all())
        return news

    def _decide(self, split: int, won: bool) -> None:
        with self._lock:
            self._owed.discard(split)
            for task in self._rivals.pop(split):
                if won and task.commit:
                    self._owed.add(split)
                    self._tasks.submit(task.commit)
                    won = False
                else:
                    task.lost = True
                    kill_child_processes(task)
                task.commit = None

    def _run_last(self, task: Callable[[], None]) -> None:
        timer = self._begin(None, 1, False, phase="reduce")
        task()
        timer.end()
        self._owed.discard(NO_SPLIT)

    def _run_next(self) -> None:
        with self._lock:
            if not self._queue:  # It was given back.
                return
            task = self._current = Task(self._queue.popleft())
        self._run(task)

    def _run(self, task: Task) -> None:
        HOSTS.set(self._worker.hosts)
        chosen_attempts = self._worker.settings.attempts
        max_attempts = chosen_attempts or DEFAULT_ATTEMPTS
        for number in range(1, max_attempts + 1):
            attempt = Attempt(task, last=number == max_attempts)
            self._worker.attempts.add(attempt)
            timer = self._begin(task.split, number, task.backup, phase="map")
            token, _ = ATTEMPT.set(attempt), ORIGIN.set(None)
            try:
                commit = self._consume(task.split, self._batches(attempt))
                break
            except BaseException as error:
                attempt.failed = True
                if task.lost:
                    return
                timer.end(error)
                if attempt.last or not is_retryable(error, chosen_attempts):
                    raise
                join_attempt_threads(attempt)
                self._worker.stats.retried_tasks += 1
            finally:
                attempt.is_running = False
                self._worker.attempts.discard(attempt)
                ATTEMPT.reset(token)
        with self._lock:
            if task.lost:
                return
            self._seconds = [*self._seconds[-8:], time.monotonic() - task.started]
            task.commit = commit = partial(self._commit, attempt, commit, timer)
            if task.contested:
                return
        commit()

    def _batches(self, attempt: Attempt) -> Iterator[Column]:
        feed, number = self._splits[attempt.task.split]
        for batch in feed.batches(number):
            self._tasks.check()
            attempt.check()
            yield batch
            del batch  # It must not stay while the next is made.

    def _commit(self, attempt: Attempt, commit: Commit, timer: AttemptTimer) -> None:
        CLOCK.set(timer.clock)
        task = attempt.task
        feed, number = self._splits[task.split]
        with self._tasks.changing():
            feed.release(number)
            commit()
            attempt.merge()
            timer.end()
            with self._lock:
                self._done.append(task.split)
                self._owed.remove(task.split)
                self._current = None if self._current is task else self._current
                task.commit = None
