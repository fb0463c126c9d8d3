"""Trainer: the face of the engine's loop that `transformers` scripts know."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from yoke._errors import UnsupportedError
from yoke._loop.accelerator import Accelerator
from yoke._models import special_tokens
from yoke._models.adoption import adopt
from yoke._models.model import PreTrainedModel
from yoke._models.stash import Stash
from yoke._native.handles import Handle, Rows
from yoke._native.library import NO_LABEL, lib
from yoke._ranks import loading, sampling, world
from yoke._seeds import set_seed
from yoke._text.collators import DataCollatorForAnyTask
from yoke._text.vocabulary import native_tokenizer
from yoke._training import data, devices, evaluation, mlflow, scoring
from yoke._training.arguments import TrainingArguments
from yoke._training.callbacks import CallbackHandler, TrainerControl, TrainerState
from yoke._training.conversion import GivenArguments
from yoke._training.evaluation import EvalPrediction, PredictionOutput
from yoke._training.feed import Feed
from yoke._training.files import Folder, OutputFiles
from yoke._training.overrides import is_overridden, refuse_overrides, remedy_for
from yoke._training.own_loss import OwnLoss
from yoke._training.run import Hooks, Run
from yoke._training.steps import StepReader
from yoke._training.stock_callbacks import StockCallbacks, draws_in_notebook
from yoke._training.tracking import TrackedRun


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
        data_collator: data.Collator | None = None,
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
        self.args = args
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
        self._run: Run | None = None
        self._stash, self._stashed_for = Stash(), self.model
        self._scorer = scoring.Scorer()
        self._files, self._tracked_run = OutputFiles(), TrackedRun()
        self._finished_in: str | None = None
        """The output folder of the last call of train(), if that ran to its end."""
        self.callback_handler = CallbackHandler(callbacks or [], self._new_state())
        self._stock_callbacks = StockCallbacks(self.callback_handler, self._describe_device)
        self._stock_callbacks.update(self.args, self.engine_model.config)
        refuse_overrides(self)
        self._notify("on_init_end")

    def __getattr__(self, name: str) -> Any:
        if name == "label_names":  # these two follow the arguments, until a script sets them
            return self.args.label_names or ["labels"]
        if name == "_train_batch_size":
            return self.args.per_device_train_batch_size
        remedy = remedy_for(name)
        raise AttributeError(f"Trainer has no {name!r} in yoke" + (f"; {remedy}" if remedy else ""))

    @property
    def args(self) -> TrainingArguments:
        return self._given_args.current()

    @args.setter
    def args(self, args: Any) -> None:
        is_taken = isinstance(args, GivenArguments)
        self._given_args = args if is_taken else GivenArguments(args, self.arguments_class)

    @property
    def state(self) -> TrainerState:
        return self.callback_handler.state

    @state.setter
    def state(self, state: TrainerState) -> None:
        self.callback_handler.state = state

    @property
    def control(self) -> TrainerControl:
        return self.callback_handler.control

    @control.setter
    def control(self, control: TrainerControl) -> None:
        self.callback_handler.control = control

    @property
    def tokenizer(self) -> Any:
        return self.processing_class

    @functools.cached_property
    def accelerator(self) -> Accelerator:
        return Accelerator(cpu=self.args.use_cpu)

    def is_world_process_zero(self) -> bool:
        return world.place().process == 0

    def is_local_process_zero(self) -> bool:
        return world.place().local_process == 0

    def _adopt(self) -> PreTrainedModel:
        return self.model if isinstance(self.model, PreTrainedModel) else adopt(self.model)

    def _refresh(self) -> None:
        """The script may have changed the model, the arguments or this object since it was made."""
        refuse_overrides(self)
        world.join(self.args.ddp_timeout)
        earlier, self.engine_model = self.engine_model, self._adopt()
        self.engine_model.weights.shown |= earlier.weights.shown
        self._scorer.forget_rows()
        self._stock_callbacks.update(self.args, self.engine_model.config)

    def _refuse_disabled_adapter(self, action: str) -> None:
        if self.engine_model.active is not self.engine_model:
            raise UnsupportedError(
                f"yoke cannot {action} under disable_adapter(); leave that block first, or call "
                "the model yourself"
            )

    # Callbacks and the log.

    def _new_state(self) -> TrainerState:
        return TrainerState(
            is_local_process_zero=self.is_local_process_zero(),
            is_world_process_zero=self.is_world_process_zero(),
        )

    def _describe_device(self) -> str:
        return self._run.describe_device() if self._run else ""

    def add_callback(self, callback: Any) -> None:
        self.callback_handler.add_callback(callback)

    def pop_callback(self, callback: Any) -> Any:
        return self.callback_handler.pop_callback(callback)

    def remove_callback(self, callback: Any) -> None:
        self.pop_callback(callback)

    def _notify(self, event: str, **more: Any) -> None:
        more |= dict.fromkeys(("processing_class", "tokenizer"), self.processing_class)
        if self.callback_handler.may_use_model(event):
            self.engine_model.prepare_for_lone_use()
        self.callback_handler.call_event(event, self.args, model=self.model, **more)

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        if self.state.max_steps:
            logs["epoch"] = self.state.epoch
        self.state.log_history.append(logs | {"step": self.state.global_step})
        if self._run:
            self._run.log(logs)
        elif self.is_world_process_zero():
            options = self.args.native_options() | {"report_to": mlflow.native_trackers(self.args)}
            self._tracked_run.log(options, self.state.global_step, logs)
        self._notify("on_log", logs=logs)

    # Data.

    def _row_reader(self) -> data.RowReader:
        kept = None
        if self.args.remove_unused_columns:
            kept = self.engine_model.input_names | {"label", "label_ids", *self.label_names}
        return data.RowReader(self.engine_model, self.data_collator, kept)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        args = self.args
        dataset = self.train_dataset if train_dataset is None else train_dataset
        if not loading.is_indexable(dataset):
            if args.weight_column:
                raise UnsupportedError("weight_column needs a dataset whose rows have numbers")
            return None
        if self._run:
            rows_per_step = self._run.engine.state().rows_per_step
        else:
            ranks = args.world_size * max(args.n_gpu, 1)
            rows_per_step = sampling.measure_epoch(args.batch_options(), ranks, 0).rows_per_step
        return sampling.EngineSampler(dataset, args.native_options(), rows_per_step)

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
        collate = self._row_reader().filtered()
        return loading.Loader(dataset, sampler, collate, args.dataloader_num_workers)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        rows = range(len(test_dataset)) if loading.is_indexable(test_dataset) else test_dataset
        batches = loading.Batches(rows, self.args.per_device_eval_batch_size)
        return loading.Loader(test_dataset, batches, self._row_reader().filtered())

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        return Trainer.get_test_dataloader(self, self._eval_data(eval_dataset))

    def _eval_data(self, dataset: Any) -> Any:
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        dataset = self.eval_dataset if dataset is None else dataset
        if dataset is None:
            raise ValueError("evaluation needs an eval_dataset")
        return dataset

    def _training_rows(self) -> Rows | None:
        """None if they have to come a step at a time."""
        reader, dataset = self._row_reader(), self.train_dataset
        orders = ("get_train_dataloader", "_get_train_sampler")
        has_own_order = any(is_overridden(self, name) for name in orders)
        if has_own_order or self._own_loss() or not reader.can_read_once(dataset):
            return None
        rows = reader.read_once(dataset)
        if self.args.weight_column:
            sampling.set_weights(rows, sampling.weights_in(dataset, self.args.weight_column))
        return rows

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
            feeds_decoder = self.engine_model.objective.has_decoder
            outputs = model(**{k: v for k, v in inputs.items() if k != "labels" or feeds_decoder})
            loss = self.compute_loss_func(
                outputs, inputs.get("labels"), num_items_in_batch=num_items_in_batch
            )
        return (loss, outputs) if return_outputs else loss

    def _own_loss(self) -> OwnLoss | None:
        if self.compute_loss_func is None and not is_overridden(self, "compute_loss"):
            return None
        return OwnLoss(self.compute_loss, self.model, self.engine_model, self.args.device)

    # Training.

    def _options(self) -> dict[str, Any]:
        options = self.args.native_options()
        if (probability := self._row_reader().mlm_probability) is not None:
            options["mlm_probability"] = probability
        return options

    def _training_options(self, resume: bool | Folder | None) -> dict[str, Any]:
        options = self._options() | self.callback_handler.early_stopping_options()
        options |= {"do_train": True, "report_to": mlflow.native_trackers(self.args)}
        if self.args.metric_for_best_model:
            options["greater_is_better"] = self.args.seeks_greater()
        if resume is not None:
            options["resume_from_checkpoint"] = resume
        if self._finished_in == self.args.output_dir and not options.get("resume_from_checkpoint"):
            options["overwrite_output_dir"] = True  # the checkpoints there are this trainer's own
        # From stage 2 on, every process would have to call the model equally often.
        calls_model = self._own_loss() and world.place().processes > 1
        if calls_model and options.setdefault("zero_stage", 1) > 1:
            raise UnsupportedError("with compute_loss and a launcher, zero_stage can be 0 or 1")
        return options

    def _saved_tokenizer(self) -> Any:
        return self.processing_class or getattr(self.data_collator, "tokenizer", None)

    def _checkpoint_tokenizer(self) -> Handle | None:
        tokenizer = self._saved_tokenizer()
        if tokenizer is None or self.args.save_strategy == "no":
            return None
        try:
            return native_tokenizer(tokenizer)
        except UnsupportedError as error:
            world.warn(f"checkpoints will lack the tokenizer: {error}")
            return None

    def _prepare_model(self) -> None:
        args = self.args
        if self.model_init:
            set_seed(args.seed)
            self.model = self.model_init()
        self._refresh()
        self._refuse_disabled_adapter("train")
        self.engine_model.weights.refuse_base_folder(args.output_dir)
        special_tokens.align(self.engine_model, self.processing_class, self._stop_id)
        if args.eval_strategy != "no" and not is_overridden(self, "evaluate"):
            self._eval_data(None)
        if getattr(args, "restore_callback_states_from_checkpoint", False):
            self.callback_handler.refuse_stateful()

    def _optimizer_state(self, resumes: bool) -> Stash:
        """The last call's, unless the script has set `optimizer` to None or given another model."""
        is_reset = vars(self).pop("optimizer", self) is None
        if resumes or is_reset or self._stashed_for is not self.model:
            self._stash, self._stashed_for = Stash(), self.model
        return self._stash

    def _evaluate_in_run(self, ignore_keys: list[str] | None) -> dict[str, float]:
        if is_overridden(self, "evaluate"):
            self.engine_model.prepare_for_lone_use()
        return self.evaluate() if ignore_keys is None else self.evaluate(ignore_keys=ignore_keys)

    def _hooks(self, ignore_keys: list[str] | None) -> Hooks:
        saves_more = is_overridden(self, "save_model")
        return Hooks(
            notify=self._notify,
            check_model=self.engine_model.check_unchanged,
            log=lambda logs: self.log(logs),
            evaluate=functools.partial(self._evaluate_in_run, ignore_keys),
            add_to_checkpoint=self._save_into_checkpoint if saves_more else None,
        )

    def train(
        self,
        resume_from_checkpoint: bool | Folder | None = None,
        trial: None = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> TrainOutput:
        """Ctrl-C saves a checkpoint, and leaves the model as far as it has come."""
        if self._run:
            raise RuntimeError("train() is running already")
        if trial is not None:
            raise UnsupportedError("yoke does not search; put the trial's values in the arguments")
        self._prepare_model()
        model, own_loss = self.engine_model, self._own_loss()
        options = self._training_options(resume_from_checkpoint)
        rows, loader = self._training_rows(), None
        if rows is None:
            loader = self.get_train_dataloader()
            if not own_loss:
                data.settle_loss(model, self.train_dataset)
        tokenizer = self._checkpoint_tokenizer()
        self.state, self._finished_in = self._new_state(), None
        stash = self._optimizer_state(resumes=bool(options.get("resume_from_checkpoint")))
        with devices.held(model, options, stash) as engine, model.shared_with_script():
            engine.kept.append(tokenizer)
            engine.call(lib.yoke_trainer_set_tokenizer, tokenizer)
            engine.call(lib.yoke_trainer_add_trackers)
            run = Run(engine, self.args, self.callback_handler, self._hooks(ignore_keys_for_eval))
            self._run = run
            try:
                source: Rows | Feed | None = rows
                if source is None:
                    source = Feed(StepReader(loader, self.args, engine), model, engine, own_loss)
                run.train(source, draws_bar=not draws_in_notebook(self.args))
            finally:
                self._run, self._tracked_run = None, TrackedRun(run.id)
        self._finished_in = self.args.output_dir
        return TrainOutput(self.state.global_step, run.summary["train_loss"], run.summary)

    # Evaluation.

    def _predictions_of(
        self, ignore_keys: list[str] | None, inputs: Mapping[str, Any], outputs: Any
    ) -> Any:
        logits = evaluation.kept_outputs(outputs, ignore_keys)
        if self.preprocess_logits_for_metrics:
            labels = [inputs.get(name) for name in self.label_names]
            return self.preprocess_logits_for_metrics(logits, evaluation.one_or_all(labels))
        return logits

    def _prediction_padding(self) -> int:
        return NO_LABEL

    def _batch_evaluator(
        self, ignore_keys: list[str] | None, keeps: bool
    ) -> evaluation.BatchEvaluator:
        return evaluation.BatchEvaluator(
            model=self.engine_model,
            own_loss=self._own_loss(),
            label_names=self.label_names,
            predict=functools.partial(self._predictions_of, ignore_keys) if keeps else None,
            prediction_padding=self._prediction_padding(),
            keeps_inputs=bool(self.args.include_for_metrics),
            after_batch=lambda: self._notify("on_prediction_step"),
        )

    def _measure(
        self, dataset: Any, ignore_keys: list[str] | None, prefix: str, predicts: bool
    ) -> PredictionOutput:
        if self.engine_model.engine and self.engine_model.engine.is_held:
            self._refuse_disabled_adapter("evaluate during training")
        else:
            self._refresh()
            if not self._own_loss():
                data.settle_loss(self.engine_model, dataset)
        compute_metrics = None if self.args.prediction_loss_only else self.compute_metrics
        keeps = predicts or compute_metrics is not None
        loader_name = "get_test_dataloader" if predicts else "get_eval_dataloader"
        by_batches = keeps or self._own_loss() or is_overridden(self, loader_name)
        job = scoring.Job(
            dataset=dataset,
            reader=self._row_reader(),
            make_loader=getattr(self, loader_name),
            evaluator=self._batch_evaluator(ignore_keys, keeps) if by_batches else None,
            compute_metrics=compute_metrics,
            options=self._options(),
            train_dataset=self.train_dataset,
        )
        return self._scorer.score(job, prefix)

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> dict[str, float]:
        """The loss is the mean over all labels. A dict of datasets gives results for each."""
        dataset = self._eval_data(eval_dataset)
        metrics: dict[str, float] = {}
        if isinstance(dataset, dict):
            for name, part in dataset.items():
                metrics |= self.evaluate(
                    eval_dataset=name if eval_dataset is None else part,
                    ignore_keys=ignore_keys,
                    metric_key_prefix=f"{metric_key_prefix}_{name}",
                )
            return metrics
        metrics = self._measure(dataset, ignore_keys, metric_key_prefix, predicts=False).metrics
        self.log(metrics)
        self._notify("on_evaluate", metrics=metrics)
        return metrics

    def predict(
        self,
        test_dataset: Any,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "test",
    ) -> PredictionOutput:
        """Every process gets the predictions of all rows, in their order."""
        output = self._measure(test_dataset, ignore_keys, metric_key_prefix, predicts=True)
        self._notify("on_predict", metrics=output.metrics)
        return output

    # Files, which process 0 writes.

    def save_model(self, output_dir: Folder | None = None, _internal_call: bool = False) -> None:
        """An override is also called for each checkpoint, in which the engine has put the model."""
        if self._files.is_open_checkpoint(output_dir):
            return
        if not self._run:
            self.engine_model = self._adopt()
        weights = self.engine_model.synced()
        if self.is_world_process_zero():
            source = getattr(self.model, "name_or_path", None)
            self._files.save_model(weights, self._saved_tokenizer(), self.args, output_dir, source)

    def _save_into_checkpoint(self, folder: str) -> None:
        accepted = inspect.signature(self.save_model).parameters
        more = {"_internal_call": True} if "_internal_call" in accepted else {}
        self.engine_model.prepare_for_lone_use()
        with self._files.adding_to_checkpoint(folder):
            self.save_model(folder, **more)

    def save_state(self) -> None:
        if self.is_world_process_zero():
            self._files.save_state(self.state, self.args)

    def log_metrics(self, split: str, metrics: Mapping[str, Any]) -> None:
        if self.is_world_process_zero():
            lines = (f"  {name} = {value}" for name, value in sorted(metrics.items()))
            print(f"{split} metrics", *lines, sep="\n")

    def save_metrics(self, split: str, metrics: Mapping[str, Any], combined: bool = True) -> None:
        if self.is_world_process_zero():
            self._files.save_metrics(split, self._scorer.with_details(metrics), combined, self.args)
