"""How far a loader has come, and the random states that let a resumed pass repeat its order."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from yoke import _seeds

T = TypeVar("T")
RandomStates = dict[str, Any]


class Progress:
    def __init__(self, generators: list[Any]) -> None:
        """`generators` are those of PyTorch's that the loader and its sampler hold."""
        self._generators = generators
        self.iteration = 0
        """The passes that are over."""
        self.position: int | None = None
        """The batches that the open pass has given or skipped."""
        self.interrupted: dict[str, Any] | None = None
        """The pass that was open when a loaded state was saved."""
        self._at_start: RandomStates | None = None
        self._before_fetch: RandomStates | None = None

    def _generator_states(self) -> list[str]:
        return [_seeds.generator_state(generator) for generator in self._generators]

    def _set_generators(self, states: list[str]) -> None:
        for generator, state in zip(self._generators, states, strict=False):
            _seeds.set_generator_state(generator, state)

    def _capture(self) -> RandomStates:
        return _seeds.capture() | {"generators": self._generator_states()}

    def _restore(self, states: RandomStates) -> None:
        _seeds.restore(states)
        self._set_generators(states["generators"])

    def follow(self, batches: Iterable[T]) -> Iterator[T]:
        """A pass. The first fetch draws the order, so a resumed pass makes it as before."""
        iterator, now = iter(batches), self._capture()
        self._at_start = self.interrupted["at_start"] if self.interrupted else now
        if self.interrupted:
            self._restore(self.interrupted["at_start"])
        try:
            first = [next(iterator)]
        except StopIteration:
            return
        finally:
            if self.interrupted:
                self._restore(now)
        yield first.pop()
        self._before_fetch = self._capture()
        for batch in iterator:
            yield batch
            self._before_fetch = self._capture()

    def note_skipped(self, count: int) -> None:
        """A loader fetches one batch ahead, so the next one was collated before the save."""
        if self.interrupted and self.interrupted["position"] == count:
            _seeds.restore(self.interrupted["before_fetch"])

    def state_dict(self, is_at_end: bool) -> dict[str, Any]:
        state = {"iteration": self.iteration + is_at_end, "generators": self._generator_states()}
        if self.position is None or is_at_end:
            return state | {"interrupted": self.interrupted}
        random_states = {"at_start": self._at_start, "before_fetch": self._before_fetch}
        return state | {"interrupted": {"position": self.position} | random_states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.iteration, self.interrupted = state["iteration"], state.get("interrupted")
        self._set_generators(state.get("generators", []))
