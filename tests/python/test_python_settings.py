"""What a script sets, passes or overrides has Trainer's effect, or is refused."""

import dataclasses
import functools
import shutil

import numpy as np
import peft
import pytest
import reference
import torch
import transformers as hf
import trl
import zoo
from pytest import approx
from reference import assert_same_weights, logged
from safetensors.torch import load_file
from sklearn.metrics import f1_score, precision_recall_fscore_support
from sklearn.utils.class_weight import compute_class_weight
from support import checkpoints_in, read_json
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_trackers import requests_to_mlflow  # noqa: F401
from torch.nn.functional import cross_entropy

import yoke as yk
from yoke._training.overrides import remedy_for

ROWS = zoo.rows_for("bert", "classification", 8, longest=12)
NAMES = {0: "LABEL_0", 1: "LABEL_1"}
USUAL = {"use_cpu": True, "max_steps": 2, "logging_steps": 1, "learning_rate": 1e-3}
USUAL |= {"per_device_train_batch_size": 4, "save_strategy": "no", "disable_tqdm": True}
USUAL |= {"train_sampling_strategy": "sequential"}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("bert"), "bert", "classification")


@pytest.fixture
def make(bert, tmp_path):
    """A trainer of `library`'s on a model of `transformers`. `more` is for its constructor."""

    def make(library, kind=None, model=None, args=None, more=None, **settings):
        args = args or library.TrainingArguments(tmp_path / library.__name__, **USUAL | settings)
        more = {"data_collator": zoo.collate, "train_dataset": ROWS, "eval_dataset": ROWS} | (
            more or {}
        )
        trainer = (kind or library.Trainer)(model or zoo.load(bert, "classification"), args, **more)
        trainer.model_accepts_loss_kwargs = False
        return trainer

    return make


def assert_same_run(ours, wanted, keys=("loss", "learning_rate")):
    for key in keys:
        assert logged(ours.state, key) == approx(logged(wanted.state, key), rel=2e-5), key
    assert ours.state.global_step == wanted.state.global_step
    assert_same_weights(ours.model.state_dict(), wanted.model.state_dict(), 1e-4)


def both_trained(build):
    trainers = build(yk), build(hf)
    for trainer in trainers:
        trainer.train()
    return trainers


@pytest.mark.parametrize("arguments", [yk, hf], ids=["yoke", "transformers"])
def test_an_argument_set_after_construction(make, tmp_path, arguments):
    def build(library):
        args = (hf if library is hf else arguments).TrainingArguments(tmp_path, **USUAL)
        trainer = make(library, args=args)
        args.learning_rate, args.max_steps, args.alpha = 3e-3, 3, 0.5
        assert trainer.args.alpha == 0.5
        return trainer

    assert_same_run(*both_trained(build))
    args = arguments.TrainingArguments(tmp_path, **USUAL)
    trainer = make(yk, args=args)
    with pytest.raises(yk.UnsupportedError, match="push_to_hub"):
        args.push_to_hub = True
        trainer.train()


def test_a_subclass_of_trainers_arguments_keeps_its_defaults_and_fields(make, tmp_path):
    @dataclasses.dataclass
    class Own(hf.TrainingArguments):
        weight_decay: float = 0.25
        alpha: float = 0.5
        dropout: float = 0.75

    args = make(yk, args=Own(tmp_path, use_cpu=True)).args
    assert (args.weight_decay, args.alpha, args.dropout) == (0.25, 0.5, 0.75)
    assert "dropout" not in args.native_options()


@pytest.mark.parametrize(
    "change",
    [
        lambda args, state: setattr(args, "max_grad_norm", 0.1),
        lambda args, state: setattr(state, "logging_steps", 2),
    ],
    ids=["args", "state"],
)
def test_a_change_during_the_run_is_refused(make, change):
    class Changing(yk.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            change(args, state)

    with pytest.raises(yk.UnsupportedError, match=r"was changed during train\(\)"):
        make(yk, more={"callbacks": [Changing]}).train()


def test_no_max_grad_norm_means_no_clipping(make):
    """As in `transformers` 4. Version 5 takes only 0 for that."""
    limits = {yk: None, hf: 0}
    ours, wanted = both_trained(lambda kind: make(kind, max_grad_norm=limits[kind], optim="sgd"))
    assert min(logged(ours.state, "grad_norm")) > 1
    assert_same_run(ours, wanted)


def test_the_precision_of_accelerate_launch_is_taken(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    ours = yk.TrainingArguments()
    assert ours.bf16 and ours.use_cpu
    assert ours.mixed_precision == hf.TrainingArguments(use_cpu=True).mixed_precision


def test_a_subclass_of_early_stopping_goes_on_while_the_metric_rises(make):
    class Own(hf.EarlyStoppingCallback):
        pass

    def build(library):
        scores = iter([0.1, 0.2, 0.3, 0.25, 0.9])
        more = {"callbacks": [Own(1)], "compute_metrics": lambda _: {"score": next(scores)}}
        settings = {"eval_strategy": "steps", "metric_for_best_model": "score", "max_steps": 5}
        return make(library, more=more, **settings)

    ours, wanted = both_trained(build)
    assert ours.state.global_step == wanted.state.global_step == 4
    own = type("Own", (yk.EarlyStoppingCallback,), {"check_metric_value": print})
    with pytest.raises(yk.UnsupportedError, match="check_metric_value"):
        ours.add_callback(own)


@pytest.mark.parametrize("ignore_keys", [None, ["doubled"], ["logits"]], ids=str)
def test_ignore_keys_and_label_names_choose_what_metrics_get(make, ignore_keys):
    def seen_by(library):
        class Own(library.Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, **_):
                logits = model(inputs["input_ids"], inputs["attention_mask"]).logits
                loss = cross_entropy(logits, inputs["target"])
                return (loss, {"logits": logits, "doubled": 2 * logits}) if return_outputs else loss

        def collate(rows):
            batch = zoo.collate(rows)
            return batch | {"target": batch.pop("labels")}

        seen = []
        more = {"data_collator": collate, "compute_metrics": lambda p: seen.append(p) or {}}
        trainer = make(library, Own, more=more, label_names=["target"], eval_strategy="epoch")
        trainer.args.remove_unused_columns = False
        trainer.train(ignore_keys_for_eval=ignore_keys)
        trainer.evaluate(ignore_keys=ignore_keys)
        return [*seen, trainer.predict(ROWS, ignore_keys)]

    for ours, wanted in zip(seen_by(yk), seen_by(hf), strict=True):
        assert np.array(ours.predictions) == approx(np.array(wanted.predictions), abs=1e-4)
        assert ours.label_ids.tolist() == wanted.label_ids.tolist()


def test_overrides_are_called_as_trainer_calls_them(make, tmp_path):
    def calls_of(library):
        class Own(library.Trainer):
            def save_model(self, output_dir=None, _internal_call=False):
                super().save_model(output_dir, _internal_call)
                torch.save(self.model.classifier.bias, f"{output_dir}/extra.pt")

            @functools.wraps(library.Trainer.evaluate)
            def evaluate(self, eval_dataset=None, ignore_keys=None, metric_key_prefix="eval"):
                calls.append((eval_dataset, metric_key_prefix))
                return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)

        calls, more = [], {"eval_dataset": {"a": ROWS[:2], "b": ROWS[2:]}}
        settings = {"save_strategy": "steps", "save_steps": 1, "eval_strategy": "epoch"}
        trainer = make(library, Own, more=more, **settings)
        trainer.train()
        for step in (1, 2):
            folder = tmp_path / f"{library.__name__}/checkpoint-{step}"
            assert torch.load(folder / "extra.pt").equal(
                load_file(folder / "model.safetensors")["classifier.bias"]
            )
        return calls

    assert calls_of(yk) == calls_of(hf)
    make(yk, save_strategy="steps").train(resume_from_checkpoint=tmp_path / "yoke/checkpoint-1")


def test_what_would_be_ignored_is_refused(make):
    trainer = make(yk)
    trainer.label_smoother = print
    with pytest.raises(yk.UnsupportedError, match="overrides label_smoother"):
        trainer.train()
    for name, value in vars(trl.SFTTrainer).items():
        if callable(value) and not name.startswith("__"):
            assert hasattr(yk.SFTTrainer, name) or remedy_for(name), name


def test_evaluation_under_disable_adapter_scores_the_base(make, bert):
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2)
    model = peft.get_peft_model(zoo.load(bert, "classification"), config)
    ours = make(yk, model=model, learning_rate=0.05)
    ours.train()
    wanted = make(hf, model=model)
    adapted = ours.evaluate()["eval_loss"]
    with model.disable_adapter():
        loss, output = ours.evaluate()["eval_loss"], ours.predict(ROWS)
        assert loss == approx(wanted.evaluate()["eval_loss"], rel=1e-5) != adapted
        assert output.predictions == approx(wanted.predict(ROWS).predictions, abs=1e-5)
        with pytest.raises(yk.UnsupportedError, match="disable_adapter"):
            ours.train()
    assert ours.evaluate()["eval_loss"] == adapted


def test_evaluation_before_and_after_training_reaches_the_trackers(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # before training, Trainer writes its events there

    def scalars_of(library):
        trainer = make(library, report_to="tensorboard")
        trainer.evaluate()
        trainer.train()
        trainer.evaluate()
        trainer.evaluate(metric_key_prefix="test")
        found = []
        for folder in [*tmp_path.glob(f"{library.__name__}/runs/*"), *tmp_path.glob("runs/*")]:
            events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
            for tag in {"eval/loss", "test/loss"} & {*events.Tags()["scalars"]}:
                found += [(tag, event.step, event.value) for event in events.Scalars(tag)]
        return sorted(found)

    ours, wanted = scalars_of(yk), scalars_of(hf)
    assert len(ours) == 3 and ours == [(*key, approx(value, rel=1e-4)) for *key, value in wanted]


def test_a_bf16_models_final_save_is_its_last_checkpoint(make, bert, tmp_path):
    def saves_of(library):
        model = hf.AutoModelForSequenceClassification.from_pretrained(bert, dtype=torch.bfloat16)
        trainer = make(library, model=model, save_strategy="steps")
        trainer.train()
        trainer.evaluate()
        trainer.save_model()
        out = tmp_path / library.__name__
        return [load_file(folder / "model.safetensors") for folder in (out, out / "checkpoint-2")]

    for library in (yk, hf):
        final, last = saves_of(library)
        assert final.keys() == last.keys() and all(final[name].equal(last[name]) for name in last)


@pytest.mark.parametrize("optim", ["adamw_torch", "adafactor"])
def test_a_second_call_of_train_keeps_the_optimizers_state(make, tmp_path, optim):
    ours, wanted = both_trained(lambda kind: make(kind, save_strategy="steps", optim=optim))
    for is_reset in (False, True):
        for trainer in (ours, wanted):
            trainer.evaluate()
            if is_reset:
                trainer.optimizer = None
            trainer.train()
        assert_same_run(ours, wanted)
    saved = zoo.load(tmp_path / "yoke/checkpoint-2", "classification")
    assert_same_weights(ours.model.state_dict(), saved.state_dict(), 0)
    assert checkpoints_in(tmp_path / "yoke") == [2]


def calling(library, event, function):
    """A callback that gives `function` nothing, so that it reaches the model by itself."""

    def hook(*_, **__):
        function()

    return type("Calling", (library.TrainerCallback,), {event: hook})()


def test_a_callback_sees_the_weights_and_gradients_of_its_step(make):
    seen = {yk: [], hf: []}

    def build(library):
        trainer, found = make(library), seen[library]
        weight = trainer.model.classifier.weight
        for event, read in {
            "on_pre_optimizer_step": lambda: found.append(weight.grad.pow(2).sum().item()),
            "on_step_end": lambda: found.append(weight.sum().item()),
        }.items():
            trainer.add_callback(calling(library, event, read))
        return trainer

    ours, wanted = both_trained(build)
    assert_same_run(ours, wanted)
    assert len(seen[yk]) == 4 and seen[yk] == approx(seen[hf], rel=1e-4)
    assert {type(parameter) for parameter in ours.model.parameters()} == {torch.nn.Parameter}


@pytest.mark.parametrize("part", ["data", "grad"])
def test_a_callback_cannot_change_weights_or_gradients(make, part):
    trainer = make(yk)
    weight = trainer.model.classifier.weight
    trainer.add_callback(
        calling(yk, "on_pre_optimizer_step", lambda: getattr(weight, part).mul_(0.5))
    )
    with pytest.raises(yk.UnsupportedError, match="a callback"):
        trainer.train()


def test_overrides_and_metrics_see_the_weights_of_their_step(make):
    seen = {yk: [], hf: []}

    def build(library):
        model = make(library).model

        def note(*_):
            seen[library].append(model.classifier.weight.sum().item())
            return {}

        class Reading(library.Trainer):
            def compute_loss(self, *arguments, **more):
                note()
                return super().compute_loss(*arguments, **more)

            def evaluate(self, *arguments, **more):
                seen[library].append(self.model(**zoo.collate(ROWS)).loss.item())
                return super().evaluate(*arguments, **more)

        more = {"compute_metrics": note}
        return make(library, Reading, model, more=more, eval_strategy="steps", eval_steps=1)

    both_trained(build)
    assert seen[yk] == approx(seen[hf], rel=1e-4)


def test_a_penalty_on_the_weights_is_refused(make):
    class Penalising(yk.Trainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss + model.classifier.weight.square().sum()

    with pytest.raises(yk.UnsupportedError, match=r"classifier\.weight through PyTorch"):
        make(yk, Penalising).train()


def test_the_results_file_has_each_classs_figures(make, tmp_path):
    trainer = make(yk)
    metrics, (logits, labels, _) = trainer.evaluate(), trainer.predict(ROWS)
    assert all(isinstance(value, int | float) for value in metrics.values())
    trainer.save_metrics("eval", metrics)
    found = read_json(tmp_path / "yoke/eval_results.json")["eval_per_class"]
    wanted = precision_recall_fscore_support(
        labels, logits.argmax(-1), labels=range(zoo.LABELS), zero_division=0
    )
    for key, values in zip(("precision", "recall", "f1", "support"), wanted, strict=True):
        assert [found[f"LABEL_{i}"][key] for i in range(zoo.LABELS)] == approx(values)


@pytest.mark.parametrize("models", [yk, hf], ids=["yoke", "transformers"])
def test_a_padding_id_set_after_loading(make, tmp_path, models):
    """The rows have that token in their text, so its embedding trains."""
    folder = zoo.make(tmp_path / "model", "llama", "classification", pad_token_id=None)
    more = {"train_dataset": zoo.rows_for("llama", "classification", 8, longest=12)}

    def build(library):
        kind = (models if library is yk else hf).AutoModelForSequenceClassification
        model = kind.from_pretrained(folder)
        model.config.pad_token_id = 0
        return make(library, model=model, more=more)

    assert_same_run(*both_trained(build))


@pytest.mark.parametrize("given", ["balanced", {"LABEL_1": 3}], ids=str)
def test_class_weights_and_the_positive_label(make, tmp_path, given):
    folder = reference.make(tmp_path / "m", "bert", "classification", id2label=NAMES)
    rows = [row | {"labels": int(i % 4 == 0)} for i, row in enumerate(ROWS)]
    weights = torch.tensor([1.0, 3.0])
    if given == "balanced":
        found = compute_class_weight(given, classes=np.arange(2), y=[r["labels"] for r in rows])
        weights = torch.tensor(found, dtype=torch.float32)

    def build(library):
        more = {"train_dataset": rows, "eval_dataset": rows[:3]}
        model = zoo.load(folder, "classification")
        if library is yk:
            more["data_collator"] = None
            return make(yk, model=model, more=more, class_weights=given, positive_label="LABEL_0")
        more["compute_loss_func"] = lambda out, labels, **_: cross_entropy(
            out.logits, labels, weights
        )
        return make(hf, model=model, more=more)

    ours, wanted = both_trained(build)
    assert_same_run(ours, wanted)
    logits, labels, metrics = wanted.predict(rows[:3])
    found = ours.evaluate()
    assert found["eval_loss"] == approx(metrics["test_loss"], rel=1e-4)
    assert found["eval_f1"] == approx(f1_score(labels, logits.argmax(1), pos_label=0))
    ours.args.per_device_eval_batch_size = 2
    assert ours.predict(rows[:3]).metrics["test_loss"] == approx(found["eval_loss"], rel=1e-5)


def test_saving_onto_a_source_that_yoke_wrote_keeps_it(make, bert, tmp_path):
    source = tmp_path / "yoke"
    make(yk).save_model()
    original = shutil.copytree(source, tmp_path / "original")
    model = yk.AutoModel.from_pretrained(source)
    model.bert.embeddings.requires_grad_(False)  # so that it goes on needing its files
    trainer = make(yk, model=model, overwrite_output_dir=True)
    for _ in range(2):
        trainer.train()
        trainer.save_model()
    (aside,) = source.glob("set-aside-*")
    for name in ("model.safetensors", "config.json"):
        kept = aside / name if (aside / name).exists() else source / name
        assert kept.read_bytes() == (original / name).read_bytes()
    loss = trainer.evaluate()["eval_loss"]
    assert loss == approx(zoo.score(zoo.load(source, "classification"), ROWS), rel=1e-5)
    assert loss < zoo.score(zoo.load(original, "classification"), ROWS)


def test_evaluation_after_training_reaches_mlflow_too(make, requests_to_mlflow):  # noqa: F811
    trainer = make(yk, report_to="mlflow")
    trainer.train()
    loss = trainer.evaluate()["eval_loss"]
    sent = [metric for body in requests_to_mlflow for metric in body.get("metrics", [])]
    assert [(m["step"], m["value"]) for m in sent if m["key"] == "eval_loss"] == [(2, loss)]
    assert len({body["filter"] for body in requests_to_mlflow if "filter" in body}) == 1
    assert [body["status"] for body in requests_to_mlflow if "status" in body][-1] == "FINISHED"
