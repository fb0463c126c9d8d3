"""This process's ranks, as threads that carry out the script's calls into the library.

The script's thread stays free: it runs callbacks, shows messages and sees Ctrl-C.
"""

import atexit
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from ctypes import c_void_p
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from yoke._errors import RankError, StoppedError
from yoke._native import messages
from yoke._native.handles import Options
from yoke._native.library import fail, in_python_terms, lib
from yoke._native.structs import RankFunction, StuckHandler
from yoke._ranks import interrupts

T = TypeVar("T")

_SECONDS_TO_FAIL_TOGETHER = 2
_SECONDS_TO_SHUT_DOWN = 10


class Rank:
    """One rank. Its model and trainer belong to its thread."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.tasks: SimpleQueue[Callable[[Rank], None] | _Resume] = SimpleQueue()
        self.model, self.trainer = c_void_p(), c_void_p()
        self.fatal_error: BaseException | None = None

    def free_trainer(self) -> None:
        lib.yoke_trainer_free(self.trainer)
        self.trainer = c_void_p()


class _Resume:
    """Ends a rank's wait for tasks. With `is_fatal`, the rank leaves the job."""

    def __init__(
        self, value: object = None, error: BaseException | None = None, is_fatal: bool = False
    ) -> None:
        self.value, self.error, self.is_fatal = value, error, is_fatal


class Team:
    def __init__(self, options: Mapping[str, object] | None, processes: int = 1) -> None:
        """Without options it is one rank, which ignores any launcher."""
        self.processes = processes
        self.ranks: list[Rank] = []
        self.failure: BaseException | None = None
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size = 0
        self._has_ended = self._is_answering_one = False
        native = None if options is None else Options(options)
        self._thread = threading.Thread(target=self._launch, args=(native,), daemon=True)
        self._thread.start()
        atexit.register(self._close_at_exit)
        self._wait(lambda: len(self.ranks) == self._size > 0)
        self.ranks.sort(key=lambda rank: rank.index)
        self._failed_ranks = threading.Barrier(self._size)

    def run(self, task: Callable[[Rank], T]) -> list[T]:
        """Runs `task` on every rank, and returns their results."""
        if self.failure:
            raise RankError(f"the ranks have ended: {self.failure}")
        if self._is_answering_one:
            raise RuntimeError(
                "the model is in the middle of a micro-batch; use it in another event"
            )
        results: dict[int, Any] = {}
        errors: list[BaseException] = []
        with interrupts.deferred(signal.SIGINT):
            for rank in self.ranks:
                rank.tasks.put(partial(self._attempt, task, results, errors))
            self._wait(lambda: len(results) == self._size)
            if errors:
                raise errors[0]
        return [results[rank.index] for rank in self.ranks]

    def ask(self, rank: Rank, question: Callable[[], T]) -> T:
        """Every rank calls it from a callback. The script's thread answers, and may run tasks."""
        if rank is self.ranks[0]:
            self._inbox.put(partial(self._answer, question, self.ranks))
        return self._serve(rank)  # type: ignore[no-any-return]

    def ask_alone(self, rank: Rank, question: Callable[[], object]) -> None:
        """The same where ranks do not keep step, so no task can run. Only the first asks."""
        if rank is self.ranks[0]:
            self._inbox.put(partial(self._answer, partial(self._without_tasks, question), [rank]))
            self._serve(rank)

    def close(self, error: BaseException | None = None) -> None:
        """Waits for the job's other processes; or with an error, makes them fail."""
        self.dismiss(error)
        if not self.failure:
            self._wait(lambda: self._has_ended)
        self.failure = self.failure or StoppedError("they were closed")

    def dismiss(self, error: BaseException | None = None) -> None:
        """The same without waiting."""
        self.failure = self.failure or error
        for rank in self.ranks:
            rank.tasks.put(_Resume(error=error, is_fatal=True))

    def _close_at_exit(self) -> None:
        self.dismiss(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
        self._thread.join(_SECONDS_TO_SHUT_DOWN)

    def _wait(self, is_done: Callable[[], bool]) -> None:
        try:
            while not is_done():
                if self._has_ended:
                    raise self.failure or RankError("the ranks have ended")
                self._inbox.get()()
        except BaseException as error:
            self.dismiss(error)
            raise

    def _without_tasks(self, question: Callable[[], object]) -> None:
        self._is_answering_one = True
        try:
            question()
        finally:
            self._is_answering_one = False

    def _answer(self, question: Callable[[], object], ranks: list[Rank]) -> None:
        try:
            reply = _Resume(question())
        except BaseException as error:
            reply = _Resume(error=error)
        for rank in ranks:
            rank.tasks.put(reply)

    def _admit(self, rank: Rank, size: int) -> None:
        self.ranks.append(rank)
        self._size = size

    def _give_up(self, error: RankError) -> None:
        """The job has failed, and a rank has not returned. If it cannot, it is left behind."""
        self.dismiss(error)
        self._thread.join(_SECONDS_TO_FAIL_TOGETHER)
        if self._thread.is_alive():
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        self._has_ended = True
        atexit.unregister(self._close_at_exit)
        errors = [rank.fatal_error for rank in self.ranks if rank.fatal_error]
        self.failure = min(errors, key=lambda found: isinstance(found, RankError), default=error)

    # The rest runs on the ranks' threads.

    def _launch(self, options: Options | None) -> None:
        failure = None
        messages.route.deliver = self._deliver
        try:
            if options is None:
                self._run_rank(None)
            else:
                lib.yoke_launch(
                    options, RankFunction(self._run_rank), StuckHandler(self._on_stuck), None
                )
        except Exception as error:
            failure = error
        self._inbox.put(partial(self._end, failure))

    def _on_stuck(self, why: bytes, _: object) -> None:
        self._inbox.put(partial(self._give_up, RankError(in_python_terms(why))))

    def _deliver(self, line: str) -> None:
        self._inbox.put(partial(messages.show, line))

    def _run_rank(self, _: object) -> int:
        size = lib.yoke_rank_count() // self.processes
        rank = Rank(lib.yoke_rank() % size)
        messages.route.deliver = self._deliver
        self._inbox.put(partial(self._admit, rank, size))
        try:
            self._serve(rank)
        except BaseException as error:
            rank.fatal_error = rank.fatal_error or error
        rank.free_trainer()
        lib.yoke_model_free(rank.model)
        return fail(rank.fatal_error) if rank.fatal_error else 0

    def _serve(self, rank: Rank) -> Any:
        while not rank.fatal_error:
            task = rank.tasks.get()
            if not isinstance(task, _Resume):
                task(rank)
                del task  # or an idle rank would keep its engine from being collected
            elif task.error is None:
                return task.value
            elif task.is_fatal:
                rank.fatal_error = task.error
            else:
                raise task.error
        raise rank.fatal_error

    def _attempt(
        self,
        task: Callable[[Rank], object],
        results: dict[int, Any],
        errors: list[BaseException],
        rank: Rank,
    ) -> None:
        result = None
        try:
            result = task(rank)
        except BaseException as error:
            if rank.fatal_error or not self._all_fail():
                rank.fatal_error = rank.fatal_error or error
                for other in self.ranks:
                    other.tasks.put(_Resume(error=rank.fatal_error, is_fatal=True))
                return
            errors.append(error)
        self._inbox.put(partial(results.__setitem__, rank.index, result))

    def _all_fail(self) -> bool:
        """If not, the others may be waiting for this rank, and the job has to end."""
        try:
            self._failed_ranks.wait(_SECONDS_TO_FAIL_TOGETHER)
        except threading.BrokenBarrierError:
            return False
        return self.processes == 1


class Relay:
    """Carries an exception from a callback, through the library, to the call that it ends."""

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def guard(self, function: Callable[..., int | None]) -> Callable[..., int]:
        def guarded(*arguments: object) -> int:
            try:
                return function(*arguments) or 0
            except BaseException as error:
                self.error = self.error or error
                return fail(error)

        return guarded

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        try:
            function(*arguments)
        except StoppedError as stopped:
            raise self.error or stopped from (self.error and self.error.__cause__)
