"""Trainer's public members, as scripts call and override them."""

import os

import numpy as np
import peft
import pytest
import surface
import torch
import transformers as hf
import zoo
from pytest import approx
from reference import assert_same_weights, logged
from support import read_json
from trainers import ROWS, assert_same_run, bert, both_trained, calling, make  # noqa: F401

import yoke as yk

# ruff: noqa: F811


@pytest.mark.parametrize("prefix", ["", "Seq2Seq"])
def test_every_public_member_is_there(bert, tmp_path, prefix):
    def trainer_of(library):
        args = getattr(library, f"{prefix}TrainingArguments")(tmp_path, use_cpu=True)
        return getattr(library, f"{prefix}Trainer")(zoo.load(bert, "classification"), args)

    real, own = trainer_of(hf), trainer_of(yk)
    pairs = [(getattr(real, n), getattr(own, n)) for n in ("state", "control", "callback_handler")]
    for theirs, ours in [(real, own), (hf.TrainerCallback(), yk.TrainerCallback()), *pairs]:
        assert surface.missing_members(theirs, ours) == []
        assert surface.signature_gaps(theirs, ours) == {}
        assert surface.missing_parameters(type(theirs), type(ours)) == []


def test_members_have_trainers_values(make, capsys):
    def values_of(library):
        trainer = make(library, gradient_accumulation_steps=2, max_steps=-1)
        loader, model = trainer.get_train_dataloader(), trainer.model
        metrics = {"train_runtime": 61.257, "total_flos": 5e12, "train_loss": 1 / 3, "rows": 7}
        trainer.log_metrics("train", metrics)
        return [
            capsys.readouterr().out,
            (len(loader), trainer.num_examples(loader), trainer.label_names),
            trainer.set_initial_training_values(trainer.args, loader),
            trainer.get_num_trainable_parameters(),
            sorted(trainer.get_decay_parameter_names(model)),
            trainer.floating_point_ops(zoo.collate(ROWS)),
            (trainer.model_wrapped is model, trainer.is_in_train, trainer.is_fsdp_enabled),
            trainer.callback_handler.callback_list,
        ]

    assert values_of(yk) == values_of(hf)


def test_the_steps_of_evaluation_are_calls(make):
    def results_of(library):
        trainer = make(library, more={"compute_metrics": lambda p: {"sum": p.predictions.sum()}})
        loss, logits, labels = trainer.prediction_step(trainer.model, zoo.collate(ROWS), False)
        output = trainer.evaluation_loop(trainer.get_eval_dataloader(), "Own", None, None, "own")
        figures = [output.metrics["own_loss"], output.metrics["own_sum"], output.num_samples]
        return [loss.item(), *logits.flatten().tolist(), *labels.tolist(), *figures]

    assert results_of(yk) == approx(results_of(hf), abs=1e-5)


def test_overrides_of_those_steps_and_of_the_inputs(make):
    def build(library):
        class Own(library.Trainer):
            def _prepare_inputs(self, inputs):
                return super()._prepare_inputs(inputs | {"labels": 2 - inputs["labels"]})

            def prediction_step(self, model, inputs, prediction_loss_only, ignore_keys=None):
                loss, logits, labels = super().prediction_step(model, inputs, False, ignore_keys)
                return 2 * loss, logits.argmax(-1), labels

            def evaluation_loop(self, *arguments, **more):
                output = super().evaluation_loop(*arguments, **more)
                output.metrics["eval_right"] = int((output.predictions == output.label_ids).sum())
                return output

        return make(library, Own, eval_strategy="epoch")

    ours, wanted = both_trained(build)
    assert_same_run(ours, wanted)
    for key in ("eval_loss", "eval_right"):
        assert logged(ours.state, key) == approx(logged(wanted.state, key), rel=1e-4)


@pytest.mark.parametrize("settings", [{}, {"eval_do_concat_batches": False}], ids=str)
def test_what_metrics_get(make, settings):
    def seen_by(library):
        seen = []
        more = {"compute_metrics": lambda p: seen.extend(p) or {}}
        included = {"include_for_metrics": ["inputs", "loss"], "per_device_eval_batch_size": 3}
        make(library, more=more, **included, **settings).evaluate()
        return [batch for part in seen for batch in (part if settings else [part])]

    for ours, wanted in zip(seen_by(yk), seen_by(hf), strict=True):
        assert ours == approx(wanted, abs=1e-5)


def test_metrics_batch_by_batch(make):
    def results_of(library):
        def compute_metrics(batch, compute_result):
            sums.append(batch.predictions.sum().item() + batch.label_ids.sum().item())
            return {"total": sum(sums), "batches": len(sums)} if compute_result else None

        sums, more = [], {"compute_metrics": compute_metrics}
        trainer = make(library, more=more, batch_eval_metrics=True, per_device_eval_batch_size=3)
        metrics, output = trainer.evaluate(), trainer.predict(ROWS)
        return [metrics["eval_total"], metrics["eval_batches"], *output.predictions.ravel()]

    assert results_of(yk) == approx(results_of(hf), abs=1e-5)


def test_callbacks_get_the_loaders_and_stock_ones_can_be_swapped(make, tmp_path, capfd):
    lengths = {}
    note = calling(
        yk,
        on_train_begin=lambda train_dataloader, **_: lengths.update(train=len(train_dataloader)),
        on_evaluate=lambda eval_dataloader, **_: lengths.update(eval=len(eval_dataloader)),
    )
    trainer = make(yk, more={"callbacks": [note]}, eval_strategy="epoch", report_to="tensorboard")
    for kind in (hf.PrinterCallback, hf.integrations.TensorBoardCallback):
        assert trainer.pop_callback(kind)
    trainer.add_callback(hf.ProgressCallback)
    trainer.train()
    assert lengths == {"train": 2, "eval": 1} and not (tmp_path / "yoke/runs").exists()
    out, err = capfd.readouterr()
    assert out.count("'grad_norm'") == 4 and "grad_norm" not in err
    trainer.remove_callback(hf.DefaultFlowCallback)
    with pytest.raises(yk.UnsupportedError, match="DefaultFlowCallback"):
        trainer.train()


class Counting(hf.TrainerCallback, hf.trainer_callback.ExportableState):
    def __init__(self):
        self.steps, self.best = 0, np.inf

    def on_step_end(self, *_, **__):
        self.steps += 1

    def state(self):
        return {"args": {}, "attributes": vars(self)}


def test_a_callbacks_state_is_restored(make, tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 3}
    settings["restore_callback_states_from_checkpoint"] = True
    make(yk, more={"callbacks": [Counting]}, **settings).train()
    checkpoint, callback = tmp_path / "yoke/checkpoint-3", Counting()
    assert hf.TrainerState.load_from_json(checkpoint / "trainer_state.json").global_step == 3
    make(yk, more={"callbacks": [callback]}, **settings).train(checkpoint)
    assert callback.steps == 4


@pytest.mark.parametrize("method", ["save_model", "_save", "_save_checkpoint"])
def test_an_override_may_rewrite_the_checkpoints_files(make, bert, tmp_path, method):
    def save(self, output_dir=None, *_, **__):
        if method == "_save_checkpoint":
            output_dir = f"{self.args.output_dir}/checkpoint-{self.state.global_step}"
        self.model.save_pretrained(output_dir)
        os.mkdir(f"{output_dir}/own")

    def build():
        torch.manual_seed(0)
        config = peft.LoraConfig(task_type="SEQ_CLS", r=2)
        model = peft.get_peft_model(zoo.load(bert, "classification"), config)
        kind = type("Own", (yk.Trainer,), {method: save})
        return make(yk, kind, model=model, save_strategy="steps", save_steps=2)

    whole, resumed = build(), build()
    whole.train()
    assert (tmp_path / "yoke/checkpoint-2/own").is_dir()
    resumed.train(tmp_path / "yoke/checkpoint-2")
    assert_same_run(resumed, whole, 0)


def test_weights_are_saved_from_a_state_dict_and_loaded_back(make, tmp_path):
    trainer = make(yk)
    weights = {name: 2 * tensor for name, tensor in trainer.model.state_dict().items()}
    trainer._save(tmp_path / "doubled", state_dict=dict(weights))
    trainer._load_from_checkpoint(tmp_path / "doubled")
    assert_same_weights(trainer.model.state_dict(), weights, 0)


def test_the_model_card_is_true(make, tmp_path):
    trainer = make(yk, eval_strategy="epoch", bf16=True)
    trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), 0.25)
    trainer.train()
    trainer.create_model_card(language="de", tasks="text-classification")
    card = (tmp_path / "yoke/README.md").read_text()
    loss = logged(trainer.state, "eval_loss")[-1]
    for fact in (f"Loss: {loss:.4f}", "learning_rate: 0.25", "SGD", ": bf16", "with yoke"):
        assert fact in card
    assert "README.md" in str(read_json(tmp_path / "yoke/.yoke-files.json"))


def test_a_padding_id_set_after_making_the_trainer(make, tmp_path):
    folder = zoo.make(tmp_path / "model", "llama", "classification", pad_token_id=None)
    more = {"train_dataset": zoo.rows_for("llama", "classification", 8, longest=12)}

    def build(library):
        trainer = make(library, more=more, model=zoo.load(folder, "classification"))
        trainer.model.config.pad_token_id = 0
        return trainer

    assert_same_run(*both_trained(build))


def test_images_and_audio_are_refused_at_once(make):
    for column in ("pixel_values", "input_features"):
        with pytest.raises(yk.UnsupportedError, match=column):
            make(yk, more={"train_dataset": [{column: [0.0], "labels": 0}]})


def test_generated_predictions_are_trainers(tmp_path):
    folder, rows = zoo.make(tmp_path / "model", "t5"), zoo.rows_for("t5", "seq2seq", 5, longest=12)
    hf.GenerationConfig(max_length=9, decoder_start_token_id=0, pad_token_id=0).save_pretrained(
        tmp_path / "generation"
    )

    def output_of(library):
        args = library.Seq2SeqTrainingArguments(
            tmp_path / library.__name__,
            use_cpu=True,
            predict_with_generate=True,
            generation_config=str(tmp_path / "generation"),
        )
        trainer = library.Seq2SeqTrainer(zoo.load(folder, "seq2seq"), args, zoo.collate)
        step = trainer.prediction_step(trainer.model, zoo.collate(rows), False, max_length=4)
        output = trainer.predict(rows, max_length=6, num_beams=2)
        return [array.tolist() for array in (*step[1:], *output[:2])]

    assert output_of(yk) == output_of(hf)


def test_a_patched_script_finds_an_encoder_decoders_logits_first(make, tmp_path, monkeypatch):
    monkeypatch.setattr("yoke._refusals.is_patched", True)
    folder, rows = zoo.make(tmp_path / "model", "t5"), zoo.rows_for("t5", "seq2seq", 1, longest=12)
    rows[0]["labels"] = [5, 6, 7]
    trainers = [make(library, model=zoo.load(folder, "seq2seq").train()) for library in (yk, hf)]
    ours, wanted = (trainer.predict(rows * 9).predictions for trainer in trainers)
    assert len(ours) == len(wanted) == 2 and ours[0] == approx(wanted[0], abs=1e-4)
    assert not trainers[0].model.training and os.path.isdir(trainers[0].args.output_dir)
    trainers[0].save_model()
    assert torch.load(tmp_path / "yoke/training_args.bin", weights_only=False).max_steps == 4


def test_older_keywords(make, bert):
    tokenizer = zoo.word_tokenizer()
    more = {"tokenizer": tokenizer, "prediction_loss_only": True, "compute_metrics": pytest.fail}
    trainer = make(yk, more=more, eval_strategy="epoch")
    assert trainer.train(model_path=bert).global_step == 4
    assert trainer.tokenizer is trainer.processing_class is tokenizer


@pytest.mark.parametrize("gpu_bytes", [10**9, 10**5], ids=["small", "large"])
def test_the_scripts_model_is_on_the_gpu_where_there_is_room(make, monkeypatch, gpu_bytes):
    """The GPU is a name here, and the model only notes where it is sent."""
    trainer, places = make(yk, max_steps=1), []
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, gpu_bytes))
    monkeypatch.setattr(trainer, "_script_gpu", lambda: "gpu")
    monkeypatch.setattr(trainer.model, "to", places.append)
    trainer.train()
    assert places == ["gpu" if gpu_bytes == 10**9 else "cpu", "gpu"]


def test_another_tracker_gets_the_callback_of_transformers(make, monkeypatch):
    seen = []
    tracker = type(calling(hf, on_log=lambda logs, **_: seen.append(logs.get("loss"))))
    monkeypatch.setitem(hf.integrations.INTEGRATION_TO_CALLBACK, "clearml", tracker)
    trainer = make(yk, report_to="clearml", include_num_input_tokens_seen="non_padding")
    trainer.train()
    assert seen[:-1] == logged(trainer.state)
    tokens = sum(len(row["input_ids"]) for row in ROWS)
    assert logged(trainer.state, "num_input_tokens_seen")[1] == tokens


def test_full_eval_sets_the_precision_of_an_evaluation(make):
    plain, rounded = (make(yk, bf16_full_eval=on).evaluate()["eval_loss"] for on in (False, True))
    assert plain != rounded == make(yk, bf16=True).evaluate()["eval_loss"]
