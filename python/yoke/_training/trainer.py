"""Trainer: the face of the engine's loop that `transformers` scripts know."""

import contextlib
import functools
import inspect
import json
import numbers
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from yoke._arrays import is_tensor, map_arrays
from yoke._errors import UnsupportedError
from yoke._loop.accelerator import Accelerator
from yoke._models import special_tokens
from yoke._models.adoption import AdoptedModel, adopt
from yoke._models.model import PreTrainedModel
from yoke._native import messages
from yoke._native.handles import Handle, Rows
from yoke._native.library import NO_LABEL, encode, lib
from yoke._native.saving import staged
from yoke._native.structs import Metric
from yoke._paths import is_same_folder
from yoke._ranks import loading, world
from yoke._seeds import set_seed
from yoke._text.collators import DataCollatorForAnyTask
from yoke._text.vocabulary import native_tokenizer
from yoke._training import data, devices, mlflow, notebook
from yoke._training.arguments import TrainingArguments, own_arguments
from yoke._training.callbacks import CallbackHandler, TrainerControl, TrainerState
from yoke._training.evaluation import EvalPrediction, PredictionOutput, measure
from yoke._training.feed import Feed
from yoke._training.overrides import is_overridden, refuse_overrides, remedy_for
from yoke._training.run import Run
from yoke._training.wandb import WandbCallback


class TrainOutput(NamedTuple):
    global_step: int
    training_loss: float
    metrics: dict[str, float]


class Trainer:
    """docs/python.md says what a subclass may override."""

    arguments_class: ClassVar[type[TrainingArguments]] = TrainingArguments
    _stop_id = -1  # the token that ends the replies of the training data

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Callable[[list[Any]], Any] | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        model_init: Callable[[], Any] | None = None,
        compute_loss_func: Callable[..., Any] | None = None,
        compute_metrics: Callable[[EvalPrediction], Mapping[str, Any]] | None = None,
        callbacks: list[Any] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: None = None,
        preprocess_logits_for_metrics: Callable[[Any, Any], Any] | None = None,
        tokenizer: Any = None,
    ) -> None:
        if any(optimizers) or optimizer_cls_and_kwargs:
            raise UnsupportedError(f"Trainer takes no optimizers; {remedy_for('create_optimizer')}")
        if (model is None) == (model_init is None):
            raise ValueError("give Trainer one of model and model_init")
        self.args = own_arguments(args, self.arguments_class)
        set_seed(self.args.seed)
        self.model_init, self.model = model_init, model_init() if model_init else model
        self.engine_model = self._adopt()
        self.train_dataset, self.eval_dataset = train_dataset, eval_dataset
        self.processing_class = tokenizer if processing_class is None else processing_class
        pad_id = getattr(self.processing_class, "pad_token_id", None) or 0
        task = self.engine_model.weights.task
        self.data_collator: Any = data_collator or DataCollatorForAnyTask(task, pad_id)
        self.compute_loss_func, self.compute_metrics = compute_loss_func, compute_metrics
        self.preprocess_logits_for_metrics = preprocess_logits_for_metrics
        self.label_names = self.args.label_names or ["labels"]
        self._train_batch_size = self.args.per_device_train_batch_size
        self._run: Run | None = None
        self.scored_rows: dict[int, tuple[Any, Rows]] = {}
        self.state, self.control = self._new_state(), TrainerControl()
        self.callback_handler = CallbackHandler([*self._own_callbacks(), *(callbacks or ())])
        refuse_overrides(self)
        self.notify("on_init_end")

    def __getattr__(self, name: str) -> Any:
        remedy = remedy_for(name)
        raise AttributeError(f"Trainer has no {name!r} in yoke" + (f"; {remedy}" if remedy else ""))

    @property
    def tokenizer(self) -> Any:
        return self.processing_class

    @functools.cached_property
    def accelerator(self) -> Accelerator:
        return Accelerator(cpu=self.args.use_cpu)

    def _adopt(self) -> PreTrainedModel:
        return self.model if isinstance(self.model, PreTrainedModel) else adopt(self.model)

    def _new_state(self) -> TrainerState:
        return TrainerState(
            is_local_process_zero=self.is_local_process_zero(),
            is_world_process_zero=self.is_world_process_zero(),
        )

    def _draws_in_notebook(self) -> bool:
        return notebook.is_active() and not self.args.disable_tqdm

    def _own_callbacks(self) -> Iterator[Any]:
        if self.is_world_process_zero() and self.args.reports_to_wandb():
            yield WandbCallback(self.engine_model.config)
        if self.is_world_process_zero() and mlflow.is_asked_for(self.args):
            yield mlflow.MLflowCallback(self.engine_model.config)
        if self.is_world_process_zero() and self._draws_in_notebook():
            yield notebook.NotebookProgressCallback(
                lambda: self._run.describe_device() if self._run else ""
            )

    def is_world_process_zero(self) -> bool:
        return world.place().process == 0

    def is_local_process_zero(self) -> bool:
        return world.place().local_process == 0

    def add_callback(self, callback: Any) -> None:
        self.callback_handler.add_callback(callback)

    def pop_callback(self, callback: Any) -> Any:
        return self.callback_handler.pop_callback(callback)

    def remove_callback(self, callback: Any) -> None:
        self.pop_callback(callback)

    def notify(self, event: str, **more: Any) -> None:
        self.callback_handler.call_event(event, self, **more)

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        if self.state.max_steps:
            logs["epoch"] = self.state.epoch
        self.state.log_history.append(logs | {"step": self.state.global_step})
        if self._run:
            known = {"epoch", *self._run.recorded}
            new = [
                Metric(encode(k), v)
                for k, v in logs.items()
                if isinstance(v, numbers.Real) and k not in known
            ]
            if new:
                self._run.engine.call(lib.yoke_trainer_log, (Metric * len(new))(*new), len(new))
        self.notify("on_log", logs=logs)

    # Data.

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        dataset = self.train_dataset if train_dataset is None else train_dataset
        if not loading.is_indexable(dataset):
            return None
        args = self.args
        rows = args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size
        rows = self._run.engine.state().rows_per_step if self._run else rows
        return data.EngineSampler(dataset, args.native_options(), args.global_batch_size or rows)

    def get_train_dataloader(self) -> Any:
        args, dataset = self.args, self.train_dataset
        if dataset is None:
            raise ValueError("training needs a train_dataset")
        takes_dataset = bool(inspect.signature(self._get_train_sampler).parameters)
        sampler = self._get_train_sampler(*([dataset] if takes_dataset else []))
        if sampler is None:
            sampler = range(len(dataset)) if loading.is_indexable(dataset) else dataset
        if sampler is dataset or not loading.yields_batches(sampler):
            sampler = loading.Batches(sampler, self._train_batch_size, args.dataloader_drop_last)
        return loading.Loader(
            dataset, sampler, data.collating(self, self.data_collator), args.dataloader_num_workers
        )

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        rows = range(len(test_dataset)) if loading.is_indexable(test_dataset) else test_dataset
        batches = loading.Batches(rows, self.args.per_device_eval_batch_size)
        return loading.Loader(test_dataset, batches, data.collating(self, self.data_collator))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        return Trainer.get_test_dataloader(self, self._eval_data(eval_dataset))

    def _eval_data(self, dataset: Any) -> Any:
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        dataset = self.eval_dataset if dataset is None else dataset
        if dataset is None:
            raise ValueError("evaluation needs an eval_dataset")
        return dataset

    # The loss.

    def compute_loss(
        self,
        model: Any,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        """The mean over the batch, whose labels `num_items_in_batch` counts."""
        if self.compute_loss_func is None:
            outputs = model(**inputs)
            loss = outputs.loss
        else:
            feeds_decoder = self.engine_model.weights.task == "seq2seq"
            outputs = model(**{k: v for k, v in inputs.items() if k != "labels" or feeds_decoder})
            loss = self.compute_loss_func(
                outputs, inputs.get("labels"), num_items_in_batch=num_items_in_batch
            )
        return (loss, outputs) if return_outputs else loss

    def has_own_loss(self) -> bool:
        return self.compute_loss_func is not None or is_overridden(self, "compute_loss")

    def call_compute_loss(self, inputs: Any, labels: int, return_outputs: bool) -> Any:
        accepted = inspect.signature(self.compute_loss).parameters.values()
        takes_count = any(
            p.name == "num_items_in_batch" or p.kind == p.VAR_KEYWORD for p in accepted
        )
        more: dict[str, Any] = {"num_items_in_batch": labels} if takes_count else {}
        more |= {"return_outputs": True} if return_outputs else {}
        device, model = self.args.device, self.engine_model
        inputs = map_arrays(lambda x: x.to(device) if is_tensor(x) else x, inputs)
        with model.standing_in() if isinstance(model, AdoptedModel) else contextlib.nullcontext():
            return self.compute_loss(self.model, inputs, **more)

    # Running.

    def refresh(self) -> None:
        """The script may have changed the model or this object since it was made."""
        refuse_overrides(self)
        world.join(self.args.ddp_timeout)
        earlier, self.engine_model = self.engine_model, self._adopt()
        self.engine_model.weights.shown |= earlier.weights.shown
        self.scored_rows = {}

    def _checkpoint_tokenizer(self) -> Handle | None:
        tokenizer = self.processing_class or getattr(self.data_collator, "tokenizer", None)
        if tokenizer is None or self.args.save_strategy == "no":
            return None
        try:
            return native_tokenizer(tokenizer)
        except UnsupportedError as error:
            world.warn(f"checkpoints will lack the tokenizer: {error}")
            return None

    def train(
        self, resume_from_checkpoint: "bool | str | os.PathLike[str] | None" = None
    ) -> TrainOutput:
        """Ctrl-C saves a checkpoint, and leaves the model as far as it has come."""
        if self._run:
            raise RuntimeError("train() is running already")
        if self.model_init:
            set_seed(self.args.seed)
            self.model = self.model_init()
        self.refresh()
        self.engine_model.weights.refuse_base_folder(self.args.output_dir)
        special_tokens.align(self.engine_model, self.processing_class, self._stop_id)
        if self.args.eval_strategy != "no" and not is_overridden(self, "evaluate"):
            self._eval_data(None)
        options = devices.training_options(self)
        if resume_from_checkpoint is not None:
            options["resume_from_checkpoint"] = resume_from_checkpoint
        rows, loader = data.training_rows(self), None
        if rows is None:
            loader = self.get_train_dataloader()
            data.settle_loss(self.engine_model, self.train_dataset, self.has_own_loss())
        tokenizer = self._checkpoint_tokenizer()
        self.state = self._new_state()
        with devices.held(self.engine_model, options) as engine:
            engine.kept.append(tokenizer)
            engine.call(lib.yoke_trainer_set_tokenizer, tokenizer)
            engine.call(lib.yoke_trainer_add_trackers)
            is_drawn = self._draws_in_notebook()
            self._run = run = Run(self, engine)
            try:
                with messages.with_bar():
                    engine.call(
                        lib.yoke_trainer_show_outline
                        if is_drawn
                        else lib.yoke_trainer_show_progress
                    )
                    run.train(Feed(self, engine, loader) if rows is None else rows)
            finally:
                self._run = None
        return TrainOutput(self.state.global_step, run.summary["train_loss"], run.summary)

    def predictions_of(self, inputs: Any, outputs: Any) -> Any:
        logits = outputs["logits"] if isinstance(outputs, Mapping) else outputs
        if self.preprocess_logits_for_metrics:
            return self.preprocess_logits_for_metrics(logits, inputs.get("labels"))
        return logits

    def prediction_padding(self) -> int:
        return NO_LABEL

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The loss is the mean over all labels. A dict of datasets gives results for each."""
        dataset = self._eval_data(eval_dataset)
        if isinstance(dataset, dict):
            metrics: dict[str, float] = {}
            for name, part in dataset.items():
                metrics |= Trainer.evaluate(self, part, None, f"{metric_key_prefix}_{name}")
            return metrics
        metrics = measure(self, dataset, metric_key_prefix, predicts=False).metrics
        self.log(metrics)
        self.notify("on_evaluate", metrics=metrics)
        return metrics

    def predict(
        self, test_dataset: Any, ignore_keys: Any = None, metric_key_prefix: str = "test"
    ) -> PredictionOutput:
        """Every process gets the predictions of all rows, in their order."""
        output = measure(self, test_dataset, metric_key_prefix, predicts=True)
        self.notify("on_predict", metrics=output.metrics)
        return output

    # Files, which process 0 writes.

    def _staged(self, folder: "str | os.PathLike[str] | None" = None) -> Any:
        """Naming a folder asks to replace the files in it, as `overwrite_output_dir` does, though
        that never gives up the model which the run began with."""
        args = self.args
        overwrites = args.overwrite_output_dir and not self._is_source(args.output_dir)
        return staged(folder or args.output_dir, bool(folder or overwrites))

    def _is_source(self, folder: "str | os.PathLike[str]") -> bool:
        return is_same_folder(getattr(self.model, "name_or_path", None), folder)

    def save_model(self, output_dir: "str | os.PathLike[str] | None" = None) -> None:
        args = self.args
        if not self._run:
            self.engine_model = self._adopt()
        weights = self.engine_model.synced()
        if not self.is_world_process_zero():
            return
        options = {
            n: getattr(args, n) for n in ("save_safetensors", "max_shard_size", "save_dtype")
        }
        tokenizer = self.processing_class or getattr(self.data_collator, "tokenizer", None)
        weights.refuse_base_folder(output_dir or args.output_dir)
        with self._staged(output_dir) as staging:
            weights.write(os.fspath(staging), options)
            if tokenizer is not None:
                tokenizer.save_pretrained(staging)
        weights.note_saved(output_dir or args.output_dir)

    def save_state(self) -> None:
        if self.is_world_process_zero():
            with self._staged() as staging:
                self.state.save_to_json(staging / "trainer_state.json")

    def log_metrics(self, split: str, metrics: Mapping[str, Any]) -> None:
        if self.is_world_process_zero():
            print(
                f"{split} metrics", *(f"  {k} = {v}" for k, v in sorted(metrics.items())), sep="\n"
            )

    def save_metrics(self, split: str, metrics: Mapping[str, Any], combined: bool = True) -> None:
        if not self.is_world_process_zero():
            return
        results, path = {split: dict(metrics)}, Path(self.args.output_dir, "all_results.json")
        if combined or split == "all":
            results["all"] = (json.loads(path.read_text()) if path.exists() else {}) | dict(metrics)
        with self._staged() as staging:
            for name, values in results.items():
                text = json.dumps(values, indent=2, sort_keys=True)
                (staging / f"{name}_results.json").write_text(text)
