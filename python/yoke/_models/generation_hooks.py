"""Runs a script's logits processors, stopping criteria and streamer at each step of `generate`.

They expect a row for every text at every step, whereas the library drops those that have ended.
"""

import ctypes
import time
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_float, c_int32, c_size_t
from typing import Any

import numpy as np
from numpy.ctypeslib import as_array

from yoke._arrays import Array, like, to_numpy
from yoke._errors import UnsupportedError
from yoke._models.generation_request import Request


class Step(ctypes.Structure):
    """yoke_generation_step."""

    _fields_ = (
        ("rows", c_size_t),
        ("prompts", POINTER(c_size_t)),
        ("tokens", POINTER(c_int32)),
        ("token_count", c_size_t),
        ("vocab_size", c_size_t),
        ("logits", POINTER(c_float)),
        ("logits_stride", c_size_t),
        ("scores", POINTER(c_float)),
        ("stops", POINTER(c_bool)),
    )


Hook = ctypes.CFUNCTYPE(ctypes.c_int, POINTER(Step), ctypes.c_void_p)


def _ends_in_stop_string(tokenizer: Any, ids: list[int], strings: list[str]) -> bool:
    """Whether the last token completes one of them, and perhaps goes on beyond it."""
    tail = ids[-1 - max(len(string.encode()) for string in strings) :]
    text = tokenizer.decode(tail, clean_up_tokenization_spaces=False)
    before = tokenizer.decode(tail[:-1], clean_up_tokenization_spaces=False)
    known = len(before.rstrip("\ufffd"))  # which stands for a character that was not whole yet
    return any(string in text[max(known - len(string) + 1, 0) :] for string in strings)


class Hooks:
    def __init__(self, request: Request) -> None:
        self._request, hooks = request, request.hooks
        self._processors = list(hooks["logits_processor"] or ())
        self._criteria = list(hooks["stopping_criteria"] or ())
        self._allowed, self.streamer = hooks["prefix_allowed_tokens_fn"], hooks["streamer"]
        strings, seconds = request.setting("stop_strings"), request.setting("max_time")
        self._strings = [strings] if isinstance(strings, str) else list(strings or ())
        self._deadline = None if seconds is None else time.monotonic() + seconds
        self.kept: dict[str, list[Any]] = {
            name: []
            for name in ("scores", "logits")
            if request.wants_dict and request.setting(f"output_{name}")
        }
        self.error: BaseException | None = None
        """Of a hook. It ends the texts, so that the ranks stay in step, and is raised later."""
        self._texts = request.starts(request.copies * request.beams)
        self._start = self._texts.shape[1]
        self._check()

    def _check(self) -> None:
        if self._strings and self._request.tokenizer is None:
            raise ValueError("stop_strings needs generate(..., tokenizer=tokenizer)")
        for name, is_given in self._for_single_texts().items():
            if is_given and self._request.beams > 1:
                raise UnsupportedError(f"generate() in yoke has no {name} with beams; remove it")

    def _for_single_texts(self) -> dict[str, bool]:
        return {
            "stopping_criteria": bool(self._criteria),
            "stop_strings": bool(self._strings),
            "max_time": self._deadline is not None,
            "streamer": self.streamer is not None,
        }

    def native(self) -> tuple[Any, Any]:
        """`adjust` and `observe`. Each is NULL unless it has something to do."""
        adjusts = self._processors or self._allowed
        observes = self.kept or any(self._for_single_texts().values())
        return (
            self._guarded(self._adjust) if adjusts else Hook(),
            self._guarded(self._observe) if observes else Hook(),
        )

    def _guarded(self, hook: Callable[[Step], None]) -> Any:
        def guarded(pointer: "ctypes._Pointer[Step]", _: object) -> int:
            step = pointer.contents
            try:
                if not self.error:
                    hook(step)
            except BaseException as error:
                self.error = error
            if self.error:
                as_array(step.stops, (step.rows,))[:] = True
            return 0

        return Hook(guarded)

    def begin(self) -> None:
        if self.streamer:
            self.streamer.put(self._for_streamer(self._texts))

    def _for_script(self, array: Array) -> Any:
        return like(array, self._request.batch.example)

    def _for_streamer(self, array: Array) -> Any:
        found = self._for_script(array)
        return found.cpu() if hasattr(found, "cpu") else found

    def _places(self, step: Step) -> Array:
        """Where the library's rows lie among the script's."""
        prompts = as_array(step.prompts, (step.rows,)).astype(np.int64)
        beams = np.arange(step.rows) - np.searchsorted(prompts, prompts)
        return np.asarray(prompts * self._request.beams + beams)

    def _update_texts(self, step: Step) -> Array:
        missing = self._start + step.token_count - self._texts.shape[1]
        texts = np.pad(self._texts, ((0, 0), (0, missing)), constant_values=self._request.fill)
        texts[self._places(step), self._start :] = as_array(
            step.tokens, (step.rows, step.token_count)
        )
        self._texts = texts
        return texts

    def _spread(self, step: Step, values: Array) -> Any:
        """A text that has ended has zeros. At the first step, all beams of a prompt are alike."""
        beams = self._request.beams
        if beams > 1 and step.token_count == 0:
            return self._for_script(np.repeat(values, beams, 0))
        spread = np.zeros((len(self._texts), step.vocab_size), np.float32)
        spread[self._places(step)] = values
        return self._for_script(spread)

    def _adjust(self, step: Step) -> None:
        own, places = as_array(step.scores, (step.rows, step.vocab_size)), self._places(step)
        ids = self._for_script(self._update_texts(step))
        if self._allowed:
            for scores, place in zip(own, places.tolist(), strict=True):
                allowed = to_numpy(self._allowed(place // self._request.beams, ids[place]))
                if not allowed.size:
                    raise ValueError(
                        "prefix_allowed_tokens_fn allows no token; allow the EOS token"
                    )
                scores[np.isin(np.arange(step.vocab_size), allowed, invert=True)] = -np.inf
        scores = self._spread(step, own)
        for processor in self._processors:
            scores = processor(ids, scores)
        own[:] = to_numpy(scores)[places]

    def _observe(self, step: Step) -> None:
        logits = as_array(step.logits, (step.rows, step.logits_stride))[:, : step.vocab_size]
        values = {"scores": as_array(step.scores, (step.rows, step.vocab_size)), "logits": logits}
        for name, kept in self.kept.items():
            kept.append(self._spread(step, values[name]))
        if self._request.beams > 1:
            return
        texts, places = self._update_texts(step), self._places(step)
        if self.streamer:
            self.streamer.put(self._for_streamer(texts[:, -1].copy()))
        stops = as_array(step.stops, (step.rows,))
        scores = tuple(self.kept["scores"]) if "scores" in self.kept else None
        for criterion in self._criteria:
            verdicts = to_numpy(criterion(self._for_script(texts), scores)).astype(bool)
            stops |= np.broadcast_to(verdicts.ravel(), len(texts))[places]
        if self._strings:
            tokenizer, running = self._request.tokenizer, texts[places].tolist()
            stops |= [_ends_in_stop_string(tokenizer, ids, self._strings) for ids in running]
        if self._deadline is not None:
            stops |= time.monotonic() > self._deadline
