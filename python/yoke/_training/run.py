"""One call of the engine's loop: passes its events to callbacks, and their wishes back."""

import dataclasses
import math
import os
import signal
from ctypes import byref
from functools import partial
from typing import TYPE_CHECKING, Any

from yoke._errors import StoppedError
from yoke._models.engine import Engine
from yoke._native import messages, structs
from yoke._native.handles import Rows
from yoke._native.library import STOPPED, ask_json, lib
from yoke._native.structs import Event, figures
from yoke._ranks import interrupts
from yoke._ranks.team import Rank, Relay
from yoke._training.callbacks import TrainerControl
from yoke._training.feed import Feed

if TYPE_CHECKING:
    from yoke._training.trainer import Trainer

_FLAGS = [field.name for field in dataclasses.fields(TrainerControl)]
_ALWAYS_HEARD = {Event.TRAIN_BEGIN, Event.LOG, Event.TRAIN_END}
_WITHIN_PASSES = {Event.SUBSTEP_END, Event.PREDICTION_STEP}


def _in_steps(value: float, max_steps: int) -> int:
    return math.ceil(value * max_steps) if value < 1 else int(value)


class Run:
    def __init__(self, trainer: "Trainer", engine: Engine) -> None:
        self.trainer, self.engine, self.team = trainer, engine, engine.team
        self.summary: dict[str, float] = {}
        self.recorded: dict[str, float] = {}
        """The entry that the engine has just logged by itself."""
        self._relay = Relay()
        self._saves = trainer.args.save_strategy != "no"
        self._heard = self._find_heard()
        self._ranks = {rank.trainer.value: rank for rank in self.team.ranks}

    def _find_heard(self) -> set[int]:
        hooks = self.trainer.callback_handler.hooks
        own = {event for event in Event if hooks(f"on_{event.name.lower()}")}
        return set(own - {Event.INIT_END} | _ALWAYS_HEARD)

    def train(self, data: Rows | Feed) -> None:
        guard = self._relay.guard
        on_event = structs.Callback(guard(self._on_event))
        evaluate = structs.Evaluator(guard(self._on_evaluation))
        self.engine.kept += [on_event, evaluate]

        def run(rank: Rank) -> None:
            lib.yoke_trainer_add_callback(rank.trainer, on_event, None, None)
            lib.yoke_trainer_set_evaluator(rank.trainer, evaluate, None)
            if isinstance(data, Rows):
                self._relay.call(lib.yoke_trainer_train, rank.trainer, data, None)
            else:
                step = structs.StepFunction(guard(partial(self._on_step, data)))
                feed = structs.Feed(data.rows, data.steps_per_epoch, step)
                self._relay.call(lib.yoke_trainer_train_fed, rank.trainer, byref(feed), None)

        messages.stream_is_lost.clear()
        with interrupts.deferred(signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            try:
                self._relay.call(self.team.run, run)
            finally:
                self.engine.note_update()
        if self.engine.state().interrupted and messages.stream_is_lost.is_set():
            raise SystemExit(128 + signal.SIGPIPE)
        if self.engine.state().interrupted:
            raise KeyboardInterrupt("another rank was interrupted")

    def describe_device(self) -> str:
        state = self.engine.state()
        busy = "" if math.isnan(state.utilization) else f" {state.utilization:.0%}"
        device = f"{'GPU' if state.on_gpu else 'CPU'}{busy}, {state.memory_in_use / 2**30:.1f} GiB"
        return f"loss {state.loss:.4f}, {state.tokens_per_second:,.0f} tokens/s, {device}"

    # These run on the ranks' threads.

    def _on_event(self, trainer: int, event: int, _: Any) -> int:
        if self.team.failure:
            return STOPPED
        control = lib.yoke_trainer_get_control(trainer).contents
        if interrupts.caught or messages.stream_is_lost.is_set():
            lib.yoke_trainer_stop(trainer)
            control.should_save |= self._saves
        if event == Event.INIT_END:
            control.waits_for_saves = Event.SAVE in self._heard
        if event in self._heard and event in _WITHIN_PASSES:
            self.team.ask_alone(self._ranks[trainer], lambda: self._tell(Event(event)))
        elif event in self._heard:
            self._ask(trainer, self._tell, Event(event))
        return 0

    def _on_step(self, feed: Feed, trainer: int, epoch: int, number: int, _: Any) -> None:
        # Not a task: a rank with rows waits there for one without to end its step.
        if self._ask(trainer, feed.run_step, epoch, number):
            lib.yoke_trainer_backward(trainer)

    def _on_evaluation(self, trainer: int, judged: Any, _: Any) -> int:
        value = self.team.ask(self._ranks[trainer], lambda: self._paused(self._evaluate))
        judged[0] = math.nan if value is None else value
        return STOPPED if value is None else 0

    def _ask(self, trainer: int, function: Any, *arguments: Any) -> Any:
        return self.team.ask(self._ranks[trainer], lambda: self._paused(function, *arguments))

    # And these on the script's.

    def _paused(self, function: Any, *arguments: Any) -> Any:
        trainer, engine = self.trainer, self.engine
        state = engine.state()
        if state.step != trainer.state.global_step or arguments == (Event.OPTIMIZER_STEP,):
            engine.note_update()
        self._read_state(state)
        controls = [lib.yoke_trainer_get_control(s.trainer).contents for s in self.team.ranks]
        before = {name: getattr(controls[0], name) for name in _FLAGS}
        trainer.control = TrainerControl(**before)
        result = function(*arguments)
        for name in _FLAGS:
            for control in controls if getattr(trainer.control, name) != before[name] else ():
                setattr(control, name, not before[name])
        self._heard |= self._find_heard() - {Event.SAVE}
        return result

    def _read_state(self, own: Any) -> None:
        state = self.trainer.state
        state.global_step, state.epoch, state.max_steps = own.step, own.epoch, own.max_steps
        state.num_input_tokens_seen = own.tokens
        if own.best_step:
            state.best_metric, state.best_global_step = own.best_metric, own.best_step
        state.best_model_checkpoint = own.best_checkpoint and os.fsdecode(own.best_checkpoint)

    def _begin(self, own: Any) -> None:
        state, args = self.trainer.state, self.trainer.args
        state.num_train_epochs = math.ceil(own.max_steps / own.steps_per_epoch)
        state.train_batch_size = args.per_device_train_batch_size
        state.logging_steps = _in_steps(args.logging_steps, own.max_steps)
        state.eval_steps = _in_steps(args.eval_steps or args.logging_steps, own.max_steps)
        state.save_steps = _in_steps(args.save_steps, own.max_steps)
        if own.resumed_step:
            state.log_history = ask_json(lib.yoke_trainer_get_log, self.team.ranks[0].trainer)

    def _tell(self, event: Event) -> None:
        own = self.engine.state()
        if event == Event.TRAIN_BEGIN:
            self._begin(own)
        if event == Event.TRAIN_END:
            self.engine.note_update()  # the best weights may have been loaded
            self.summary = figures(own.logs, own.log_count)
            self.trainer.state.total_flos = self.summary["total_flos"]
        if event in (Event.LOG, Event.TRAIN_END):
            self.recorded = figures(own.logs, own.log_count)
            self.trainer.log(
                {k: v for k, v in self.recorded.items() if not math.isnan(v) or k == "loss"}
            )
            self.recorded = {}
        if event != Event.LOG:
            self.trainer.notify(f"on_{event.name.lower()}")

    def _evaluate(self) -> float | None:
        """The figure that picks the best model, or None if a signal cut the evaluation short."""
        try:
            metrics = self.trainer.evaluate()
        except StoppedError:
            return None
        name = self.trainer.args.metric_for_best_model
        if name is None:
            return float((metrics or {}).get("eval_loss", math.nan))
        for key in (name, f"eval_{name}"):
            if key in metrics:
                return float(metrics[key])
        raise KeyError(f"metric_for_best_model is {name!r}, and evaluation gives {list(metrics)}")
