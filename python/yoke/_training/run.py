"""One call of the engine's loop: passes its events to callbacks, and their wishes back."""

import dataclasses
import math
import os
import signal
from collections.abc import Callable, Mapping
from ctypes import byref
from functools import partial
from typing import Any, NamedTuple, TypeVar

from yoke._errors import StoppedError, UnsupportedError
from yoke._models.engine import Engine
from yoke._native import messages, structs
from yoke._native.handles import Rows
from yoke._native.library import STOPPED, ask_json, lib
from yoke._native.structs import Event, State, figures
from yoke._ranks import interrupts
from yoke._ranks.team import Rank, Relay
from yoke._training.arguments import TrainingArguments
from yoke._training.callbacks import CallbackHandler, TrainerControl
from yoke._training.feed import Feed
from yoke._training.tracking import as_metrics

T = TypeVar("T")

_FLAGS = [field.name for field in dataclasses.fields(TrainerControl)]
_PLANNED_STATE = ("max_steps", "logging_steps", "eval_steps", "save_steps")
_FROM_RECORD = (*_PLANNED_STATE, "num_train_epochs", "train_batch_size", "log_history")
_ALWAYS_HEARD = {Event.TRAIN_BEGIN, Event.LOG, Event.TRAIN_END}

# The ranks do not keep step at these, so Python cannot use the model there.
_BETWEEN_MICRO_BATCHES = {Event.SUBSTEP_END, Event.PREDICTION_STEP}


class Hooks(NamedTuple):
    """The script's code that a run calls."""

    notify: Callable[[str], None]
    check_model: Callable[[], None]
    """For after any of the others, which may have changed it."""
    log: Callable[[dict[str, Any]], None]
    evaluate: Callable[[], Mapping[str, float] | None]
    add_to_checkpoint: Callable[[str], None] | None


class Run:
    def __init__(
        self, engine: Engine, args: TrainingArguments, handler: CallbackHandler, hooks: Hooks
    ) -> None:
        self.engine, self.team = engine, engine.team
        self.id = b""
        self.summary: dict[str, float] = {}
        self._args, self._handler, self._hooks = args, handler, hooks
        self._recorded: dict[str, float] = {}
        """The entry that the engine has just logged by itself."""
        self._plan: dict[str, Any] = {}
        self._relay = Relay()
        self._heard = self._find_heard() | ({Event.SAVE} if hooks.add_to_checkpoint else set())
        self._ranks = {rank.trainer.value: rank for rank in self.team.ranks}

    def _find_heard(self) -> set[Event]:
        """The events at which the engine has to wait for Python."""
        hooked = {event for event in Event if self._handler.hooks(f"on_{event.name.lower()}")}
        return hooked - {Event.INIT_END} | _ALWAYS_HEARD

    def log(self, logs: Mapping[str, Any]) -> None:
        """Adds the script's own figures to the engine's log, and so to checkpoints and trackers."""
        known = {"epoch", *self._recorded}
        if new := as_metrics({name: value for name, value in logs.items() if name not in known}):
            self.engine.call(lib.yoke_trainer_log, new, len(new))

    def train(self, data: Rows | Feed, draws_bar: bool) -> None:
        guard = self._relay.guard
        on_event = structs.Callback(guard(self._on_event))
        evaluate = structs.Evaluator(guard(self._on_evaluation))
        self.engine.kept += [on_event, evaluate]

        def run(rank: Rank) -> None:
            lib.yoke_trainer_get_control(rank.trainer).contents.hides_progress = not draws_bar
            lib.yoke_trainer_add_callback(rank.trainer, on_event, None, None)
            lib.yoke_trainer_set_evaluator(rank.trainer, evaluate, None)
            if isinstance(data, Rows):
                self._relay.call(lib.yoke_trainer_train, rank.trainer, data, None)
                return
            step = structs.StepFunction(guard(partial(self._on_step, data)))
            feed = structs.Feed(rows=data.rows, steps_per_epoch=data.steps_per_epoch, run=step)
            lib.yoke_trainer_set_feed(rank.trainer, byref(feed))
            self._relay.call(lib.yoke_trainer_train, rank.trainer, None, None)

        messages.stream_is_lost.clear()
        with messages.with_bar(), interrupts.deferred(signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            self.engine.call(lib.yoke_trainer_show_progress)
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

    def _on_event(self, trainer: int, number: int, _: object) -> int:
        if self.team.failure:
            return STOPPED
        control = lib.yoke_trainer_get_control(trainer).contents
        if interrupts.caught or messages.stream_is_lost.is_set():
            lib.yoke_trainer_stop(trainer)
            control.should_save |= self._args.save_strategy != "no"
        if number == Event.INIT_END:
            control.waits_for_saves = Event.SAVE in self._heard
        if number not in self._heard:
            return 0
        tell = partial(self._tell, Event(number))
        if number in _BETWEEN_MICRO_BATCHES:
            self.team.ask_alone(self._ranks[trainer], tell)
        else:
            self._ask(
                trainer, partial(self._then_check, tell), has_updated=number == Event.OPTIMIZER_STEP
            )
        return 0

    def _on_step(self, feed: Feed, trainer: int, epoch: int, number: int, _: object) -> None:
        # The backward is no task of the team's, so that it can ask Python between micro-batches.
        if self._ask(trainer, partial(self._run_step, feed, epoch, number)):
            settings = structs.BackwardSettings(is_last=True)
            lib.yoke_trainer_configure_backward(trainer, byref(settings))
            lib.yoke_trainer_backward(trainer)

    def _on_evaluation(self, trainer: int, best_metric: Any, _: object) -> int:
        value = self._ask(trainer, partial(self._then_check, self._evaluate))
        best_metric[0] = math.nan if value is None else value
        return STOPPED if value is None else 0

    def _ask(self, trainer: int, question: Callable[[], T], has_updated: bool = False) -> T:
        return self.team.ask(self._ranks[trainer], partial(self._answer, question, has_updated))

    # These run on the script's thread, while the ranks wait.

    def _answer(self, question: Callable[[], T], has_updated: bool) -> T:
        """Shows the script the engine's state and flags, and applies its changes to the flags."""
        handler, state = self._handler, self.engine.state()
        if has_updated or state.step != handler.state.global_step:
            self.engine.note_update()
        self._read_state(state)
        controls = [lib.yoke_trainer_get_control(r.trainer).contents for r in self.team.ranks]
        before = {name: getattr(controls[0], name) for name in _FLAGS}
        handler.control = TrainerControl(**before)
        result = question()
        self._refuse_changed_plan()
        for name in _FLAGS:
            if bool(getattr(handler.control, name)) != before[name]:
                for control in controls:
                    setattr(control, name, not before[name])
        self._heard |= self._find_heard() - {Event.SAVE}
        return result

    def _then_check(self, call: Callable[[], T]) -> T:
        result = call()
        self._hooks.check_model()
        return result

    def _run_step(self, feed: Feed, epoch: int, number: int) -> bool:
        step = partial(feed.run_step, epoch, number)
        return self._then_check(step) if feed.own_loss else step()

    def _read_state(self, own: State) -> None:
        state = self._handler.state
        state.global_step, state.epoch, state.max_steps = own.step, own.epoch, own.max_steps
        state.num_input_tokens_seen = own.tokens
        if own.best_step:
            state.best_metric, state.best_global_step = own.best_metric, own.best_step
        state.best_model_checkpoint = own.best_checkpoint and os.fsdecode(own.best_checkpoint)

    def _current_plan(self) -> dict[str, Any]:
        state = {f"state.{name}": getattr(self._handler.state, name) for name in _PLANNED_STATE}
        return state | {f"args.{name}": v for name, v in self._args.fixed_during_run().items()}

    def _refuse_changed_plan(self) -> None:
        now = self._current_plan() if self._plan else {}
        if changed := [name for name, value in now.items() if value != self._plan[name]]:
            raise UnsupportedError(
                f"{changed[0]} was changed during train(), which yoke cannot follow; set it "
                "before, or steer the run with a callback's `control`"
            )

    def _begin(self) -> None:
        self.id = self.engine.state().run_id
        recorded = ask_json(lib.yoke_trainer_get_trainer_state, self.team.ranks[0].trainer)
        self._handler.state.update({name: recorded[name] for name in _FROM_RECORD})
        self._plan = self._current_plan()

    def _pass_entry_on(self, entry: dict[str, float]) -> None:
        self._recorded = entry
        self._hooks.log({k: v for k, v in entry.items() if not math.isnan(v) or k == "loss"})
        self._recorded = {}

    def _tell(self, event: Event) -> None:
        own = self.engine.state()
        if event == Event.LOG:
            self._pass_entry_on(figures(own.logs, own.log_count))
            return
        if event == Event.PRE_OPTIMIZER_STEP:
            with self.engine.gradient.shown():
                self._hooks.notify("on_pre_optimizer_step")
            return
        if event == Event.TRAIN_BEGIN:
            self._begin()
        elif event == Event.SAVE and self._hooks.add_to_checkpoint:
            self._hooks.add_to_checkpoint(os.fsdecode(own.checkpoint))
        elif event == Event.TRAIN_END:
            self.engine.note_update()  # the best weights may have been loaded
            self._plan, self.summary = {}, figures(own.logs, own.log_count)
            self._handler.state.total_flos = self.summary["total_flos"]
            self._pass_entry_on(self.summary)
        self._hooks.notify(f"on_{event.name.lower()}")

    def _evaluate(self) -> float | None:
        """The figure that picks the best model, or None if a signal cut the evaluation short."""
        try:
            metrics = self._hooks.evaluate() or {}
        except StoppedError:
            return None
        name = self._args.metric_for_best_model
        if name is None:
            return float(metrics.get("eval_loss", math.nan))
        for key in (name, f"eval_{name}"):
            if key in metrics:
                return float(metrics[key])
        raise KeyError(f"metric_for_best_model is {name!r}, and evaluation gives {list(metrics)}")
