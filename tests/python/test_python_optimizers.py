"""Trainer's optimizer and scheduler, as scripts read, pass and override them."""

import gc
import threading
import weakref

import pytest
import torch
import transformers as hf
from pytest import approx
from reference import assert_same_weights, logged
from torch.optim import lr_scheduler as schedulers
from trainers import assert_same_run, bert, both_trained, calling, make  # noqa: F401

import yoke as yk

# ruff: noqa: F811


def groups_of(model):
    """The head learns faster, and the first layer not at all."""
    named = [(n, p) for n, p in model.named_parameters() if ".layer.0." not in n]
    return [
        {"params": [p for n, p in named if "classifier" in n], "lr": 1e-2, "weight_decay": 0.3},
        {"params": [p for n, p in named if "classifier" not in n]},
    ]


def test_the_usual_optimizer_and_scheduler_can_be_read_at_any_time(make):
    def seen_by(library):
        def note(optimizer, lr_scheduler, **_):
            rates = [group["lr"] for group in optimizer.param_groups]
            seen.extend([*rates, *lr_scheduler.get_last_lr(), lr_scheduler.last_epoch])

        seen, trainer = [], make(library, warmup_steps=2, weight_decay=0.1)
        assert trainer.optimizer is None and trainer.lr_scheduler is None
        trainer.create_optimizer_and_scheduler(num_training_steps=10)
        note(trainer.optimizer, trainer.lr_scheduler)
        events = ("train_begin", "pre_optimizer_step", "optimizer_step", "step_end", "train_end")
        trainer.add_callback(calling(library, **{f"on_{event}": note for event in events}))
        trainer.train()
        note(trainer.optimizer, trainer.lr_scheduler)
        saved = trainer.optimizer.state_dict()
        seen += [len(group["params"]) for group in saved["param_groups"]]
        seen += [group["weight_decay"] for group in saved["param_groups"]]
        return seen + trainer.get_learning_rates(), saved["state"][0]

    (ours, our_state), (wanted, state) = seen_by(yk), seen_by(hf)
    assert ours == approx(wanted)
    assert our_state["step"] == state["step"]
    assert our_state["exp_avg"].numpy() == approx(state["exp_avg"].numpy(), abs=1e-6)


SCHEDULERS = {
    "none": lambda optimizer: None,
    "cosine": lambda optimizer: hf.get_cosine_schedule_with_warmup(optimizer, 1, 6),
    "one cycle": lambda optimizer: schedulers.OneCycleLR(optimizer, [1e-2, 1e-3], total_steps=9),
    "exponential": lambda optimizer: schedulers.ExponentialLR(optimizer, 0.5),
    "plateau": lambda optimizer: schedulers.ReduceLROnPlateau(optimizer, "max", patience=0),
}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_scripts_optimizers_train_and_resume(make, tmp_path, scheduler):
    def optimizers(model):
        optimizer = torch.optim.AdamW(groups_of(model), 1e-3, betas=(0.8, 0.9))
        return {"optimizers": (optimizer, SCHEDULERS[scheduler](optimizer))}

    def build(library, **more):
        settings = {"eval_strategy": "steps", "metric_for_best_model": "loss", "save_steps": 2}
        return make(library, more=optimizers, save_strategy="steps", **settings | more)

    ours, wanted = both_trained(build)
    assert_same_run(ours, wanted)
    for source, bound in (("yoke", 0), ("transformers", 1e-4)):
        resumed = build(yk, output_dir=tmp_path / "resumed")
        resumed.train(tmp_path / source / "checkpoint-2")
        assert_same_run(resumed, ours, bound)


@pytest.mark.parametrize("way", ["class", "assigned", "create_optimizer", "create_scheduler"])
def test_other_ways_to_give_them(make, way):
    def build(library):
        class Own(library.Trainer):
            def create_optimizer(self):
                if way != "create_optimizer":
                    return super().create_optimizer()
                kind, settings = library.Trainer.get_optimizer_cls_and_kwargs(self.args)
                self.optimizer = self.optimizer or kind(groups_of(self.model), **settings)
                return self.optimizer

            def create_scheduler(self, num_training_steps, optimizer=None):
                longer = 2 if way == "create_scheduler" else 1
                return super().create_scheduler(longer * num_training_steps, optimizer)

        more = {"optimizer_cls_and_kwargs": (torch.optim.SGD, {"lr": 0.1, "momentum": 0.5})}
        trainer = make(library, Own, more if way == "class" else None, weight_decay=0.1)
        if way == "assigned":
            trainer.optimizer = torch.optim.AdamW(groups_of(trainer.model), 2e-3)
        return trainer

    ours, wanted = both_trained(build)
    assert_same_run(ours, wanted)
    for trainer in (ours, wanted):
        trainer.train()
    assert_same_run(ours, wanted)


def test_yokes_own_model_and_an_override_for_both(make, bert):
    class Own(yk.Trainer):
        def create_optimizer_and_scheduler(self, num_training_steps):
            self.optimizer = yk.AdamW(groups_of(self.model), 1e-3)
            self.lr_scheduler = yk.get_scheduler("cosine", self.optimizer, 1, num_training_steps)

    def optimizers(model):
        optimizer = torch.optim.AdamW(groups_of(model), 1e-3)
        return {"optimizers": (optimizer, hf.get_scheduler("cosine", optimizer, 1, 4))}

    ours, wanted = (
        make(yk, Own, model=yk.AutoModel.from_pretrained(bert)),
        make(hf, None, optimizers),
    )
    ours.train()
    wanted.train()
    assert_same_run(ours, wanted)


def test_a_callback_sets_the_rate_and_the_decay(make, tmp_path):
    def change(state, optimizer, **_):
        if state.global_step == 1:
            optimizer.param_groups[0].update(lr=0.02, weight_decay=0.5)

    def build(library, **more):
        callbacks = {"callbacks": [calling(library, on_step_begin=change)]}
        return make(library, more=callbacks, save_strategy="steps", save_steps=2, **more)

    ours, wanted = both_trained(build)
    assert logged(ours.state) == approx(logged(wanted.state), rel=2e-5)
    assert_same_weights(ours.model.state_dict(), wanted.model.state_dict(), 1e-4)
    resumed = build(yk, output_dir=tmp_path / "resumed")
    resumed.train(model_path=tmp_path / "yoke/checkpoint-2")
    assert_same_run(resumed, ours, 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"optim": "adafactor", "lr_scheduler_type": "cosine", "warmup_steps": 0.3},
        {"optim": "sgd", "optim_args": "momentum=0.5", "lr_scheduler_type": "constant"},
        {"lr_scheduler_type": "reduce_lr_on_plateau", "eval_strategy": "steps"},
    ],
    ids=str,
)
def test_the_arguments_choice_goes_on_after_a_callback_has_touched_it(make, settings):
    def change(state, optimizer, **_):
        if state.global_step == 2:
            optimizer.param_groups[0]["weight_decay"] = 0.5

    if "eval_strategy" in settings:
        settings = settings | {"lr_scheduler_kwargs": {"patience": 0, "mode": "max"}}

    def build(library):
        return make(library, more={"callbacks": [calling(library, on_step_end=change)]}, **settings)

    assert_same_run(*both_trained(build))


def test_an_optimizer_that_the_engine_lacks_is_refused_at_once(make):
    with pytest.raises(yk.UnsupportedError, match="RMSprop"):
        make(yk, more=lambda m: {"optimizers": (torch.optim.RMSprop(m.parameters()), None)})


def test_folds_leave_no_threads_or_models_behind(make):
    make(yk).train()
    threads, models = threading.active_count(), []
    gc.disable()
    try:
        for _ in range(3):
            trainer = make(yk, max_steps=1)
            models.append(weakref.ref(trainer.model))
            trainer.train()
            trainer.evaluate()
    finally:
        gc.enable()
    assert [model() is None for model in models] == [True, True, False]
    assert threading.active_count() <= threads + 1  # the last engine's may still be ending
