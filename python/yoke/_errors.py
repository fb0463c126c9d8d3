"""The exceptions that Python has no fitting one for."""


class UnsupportedError(NotImplementedError, ValueError):
    """What is valid in `transformers`, but yoke cannot honour."""


class RankError(RuntimeError):
    """Another rank failed, died, stalled or cannot be reached."""


class StoppedError(RuntimeError):
    """A call was cut short on request."""
