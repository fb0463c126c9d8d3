"""Accelerator's members beyond a plain step, in one process, beside those of `accelerate`."""

import inspect
import json
import logging
import random
import subprocess
import sys

import accelerate
import pytest
import reference
import safetensors.torch
import surface
import torch
import zoo
from accelerate import utils
from accelerate.utils.deepspeed import DummyOptim, DummyScheduler
from pytest import approx
from reference import assert_same_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_python_accelerate import BATCHES, Loop, assert_same_models, fresh_accelerate  # noqa: F401
from test_trackers import requests_to_mlflow  # noqa: F401
from torch.utils.data import DataLoader, IterableDataset

import yoke as yk
import yoke.logging
from yoke._models.wrappers import trainer_of

BOTH = (yk, accelerate)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("llama"), "llama")


def test_the_public_surface(llama):
    def parts_of(kind):
        loop = Loop(kind, llama, lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 1))
        accelerator, loader = loop.accelerator, loop.accelerator.prepare(DataLoader(range(4)))
        return accelerator, accelerator.state, accelerator.gradient_state, loop.schedule, loader

    class Readable:
        """Without the properties that raise in Accelerate itself, where nothing is configured."""

        def __init__(self, real):
            for name in surface.public_members(real):
                if not name.endswith("_rank") and hasattr(real, name):
                    setattr(self, name, None)

    for own, real in zip(*map(parts_of, BOTH), strict=True):
        assert surface.missing_members(Readable(real), own) == []
        assert surface.signature_gaps(real, own) == {}
    ranks = [name for name in dir(accelerate.Accelerator) if name.endswith("_rank")]
    assert {getattr(yk.Accelerator(cpu=True), name) for name in ranks} == {0}
    real, own = (list(inspect.signature(kind.Accelerator).parameters) for kind in BOTH[::-1])
    assert own[: len(real)] == real


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"mixed_precision": "fp8"}, "fp8"),
        ({"megatron_lm_plugin": object()}, "megatron_lm_plugin"),
        ({"torch_tp_plugin": object()}, "torch_tp_plugin"),
        ({"parallelism_config": accelerate.ParallelismConfig(tp_size=2)}, "parallelism_config"),
        ({"fp16": True, "kwargs_handlers": [utils.GradScalerKwargs(2.0)]}, "init_scale"),
    ],
)
def test_keywords_that_are_refused(keywords, words):
    with pytest.raises(yk.UnsupportedError, match=words):
        yk.Accelerator(cpu=True, **keywords)


def test_keywords_that_are_needless_or_were_dropped(capsys, tmp_path):
    ddp = utils.DistributedDataParallelKwargs(find_unused_parameters=True)
    keywords = {"fp16": True, "dispatch_batches": True, "even_batches": False}
    accelerator = yk.Accelerator(
        cpu=True, dynamo_backend="inductor", kwargs_handlers=[ddp], logging_dir=tmp_path, **keywords
    )
    accelerator.prepare(DataLoader(range(4)))
    (line,) = capsys.readouterr().err.splitlines()
    assert all(name in line for name in ("dynamo_backend", "dispatch_batches", "find_unused"))
    assert (accelerator.mixed_precision, accelerator.even_batches) == ("fp16", False)
    assert accelerator.logging_dir == tmp_path


def test_accelerates_state_and_logging_work_beside_yoke(caplog):
    accelerator = yk.Accelerator(cpu=True, mixed_precision="bf16")
    assert accelerator.distributed_type is accelerate.DistributedType.NO
    assert accelerate.state.AcceleratorState().mixed_precision == "bf16"
    with caplog.at_level(logging.INFO):
        for get_logger in (accelerate.logging.get_logger, yoke.logging.get_logger):
            get_logger("script").info(accelerator.state, main_process_only=False)
    assert caplog.messages == [f"[RANK 0] {accelerator.state}"] * 2
    assert caplog.records[1].filename == "test_python_accelerator_members.py"
    assert accelerate.Accelerator(cpu=True).mixed_precision == "no"


def scalars_in(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_trackers(tmp_path):
    class Listener(accelerate.tracking.GeneralTracker):
        name, requires_logging_directory, tracker = "listener", False, "the inner one"

        def __init__(self):
            self.heard = []

        def store_init_configuration(self, values):
            self.heard.append(values)

        def log(self, values, step=None, **more):
            self.heard.append((values, step, more))

        def finish(self):
            self.heard.append("finished")

    heard = []
    for kind in BOTH:
        listener, folder = Listener(), tmp_path / kind.__name__
        accelerator = kind.Accelerator(log_with=["tensorboard", listener], project_dir=folder)
        accelerator.init_trackers("run", {"rate": 0.5})
        accelerator.log({"loss": 2.0}, step=3, log_kwargs={"listener": {"commit": False}})
        heard.append([listener.heard, accelerator.get_tracker("listener", unwrap=True)])
        accelerator.end_training()
        assert scalars_in(folder / "run") == {"loss": [(3, 2.0)]}
    assert heard[0] == heard[1]
    for keywords, words in (
        ({"log_with": "tensorboard"}, "project_dir"),
        ({"log_with": "x"}, "all"),
    ):
        with pytest.raises(ValueError, match=words):
            yk.Accelerator(**keywords)


def test_trackers_and_logging_need_neither_accelerate_nor_tensorboard(tmp_path):
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "accelerate", "tensorboard"]))
        import yoke
        from yoke.logging import get_logger
        accelerator = yoke.Accelerator(cpu=True, log_with="tensorboard", project_dir=".")
        accelerator.init_trackers("run", {"epochs": 3})
        for step in range(2):
            accelerator.log({"loss": 2.0 - step, "scores": {"f1": 0.5}, "note": "text"}, step)
        accelerator.end_training()
        get_logger("script").warning(accelerator.distributed_type.value)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stderr == b"[RANK 0] NO\n"
    wanted = {"loss": [(0, 2), (1, 1)], "scores/f1": [(0, 0.5), (1, 0.5)]}
    assert scalars_in(tmp_path / "run") == wanted
    assert json.loads((tmp_path / "run/hparams.json").read_text()) == {"epochs": 3}


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(11))


@pytest.mark.parametrize("seedable", [False, True])
@pytest.mark.parametrize("rows", [range(11), Stream()], ids=["indexed", "stream"])
def test_a_loaders_order_steps_and_last_batch(rows, seedable):
    def script(kind):
        torch.manual_seed(3)
        accelerator = kind.Accelerator(
            dataloader_config=utils.DataLoaderConfiguration(use_seedable_sampler=seedable),
            gradient_accumulation_steps=2,
        )
        loader = DataLoader(rows, 4, shuffle=isinstance(rows, range))
        loader, inner = accelerator.prepare(loader, DataLoader(range(3), 2))
        seen = [isinstance(loader, DataLoader)]
        for batch in (batch for _ in range(2) for batch in loader):
            seen += [accelerator.gather_for_metrics(torch.ones(2)).tolist() for _ in inner]
            with accelerator.accumulate():
                weighed = accelerator.gather_for_metrics(batch.sum().repeat(4))
                seen.append([batch.tolist(), weighed.tolist(), accelerator.sync_gradients])
        return seen

    assert script(yk) == script(accelerate)


@pytest.mark.parametrize("stop", [1, 3, 4, 5, 7])
@pytest.mark.parametrize("how", ["skip", "stateful", "a generator"])
def test_a_shuffling_loader_resumes_within_an_epoch(llama, tmp_path, how, stop):
    def collate(rows):
        return rows, torch.rand(()).item(), random.random()

    def script(done):
        yk.set_seed(0)
        config = utils.DataLoaderConfiguration(use_stateful_dataloader=how == "stateful")
        accelerator, seen = yk.Accelerator(cpu=True, dataloader_config=config), []
        generator = torch.Generator().manual_seed(1) if how == "a generator" else None
        loader = DataLoader(range(11), 3, True, collate_fn=collate, generator=generator)
        _, loader = accelerator.prepare(yk.AutoModel.from_pretrained(llama), loader)
        if done:
            accelerator.load_state(tmp_path)
        for epoch in range(done // 4, 3):
            skips = epoch == done // 4 and how != "stateful"
            for batch in accelerator.skip_first_batches(loader, done % 4) if skips else loader:
                seen.append((batch, torch.rand(()).item()))
                if not done and len(seen) == stop:
                    accelerator.save_state(tmp_path)
        return seen

    unbroken = script(0)
    assert script(stop) == unbroken[stop:]


def test_named_checkpoints_with_a_limit_hooks_and_objects(llama, tmp_path):
    def script(kind):
        folder, calls = tmp_path / kind.__name__, []
        config = utils.ProjectConfiguration(folder, automatic_checkpoint_naming=True, total_limit=2)
        loop = Loop(kind, llama, project_config=config)
        accelerator, counter = loop.accelerator, torch.nn.BatchNorm1d(1)
        accelerator.register_for_checkpointing(counter)

        def on_save(models, weights, output_dir):
            calls.append((models == [loop.model], list(weights[0]), output_dir[-12:]))
            torch.save(len(calls), f"{output_dir}/mine.pt")

        accelerator.register_save_state_pre_hook(lambda *_: calls.append("removed")).remove()
        accelerator.register_save_state_pre_hook(on_save)
        accelerator.register_load_state_pre_hook(
            lambda models, input_dir: calls.append(torch.load(f"{input_dir}/mine.pt"))
        )
        for batch in BATCHES[:3]:
            loop.run([batch])
            counter.num_batches_tracked += 1
            accelerator.save_state()
        loop.run(BATCHES[3:4])
        counter.num_batches_tracked += 1
        accelerator.load_state()
        kept = sorted(path.name for path in (folder / "checkpoints").iterdir())
        return [calls, kept, counter.num_batches_tracked.item()], loop.run(BATCHES[3:])

    (ours, losses), (theirs, wanted) = map(script, BOTH)
    assert ours == theirs and losses == approx(wanted, rel=2e-5)


def test_a_second_run_replaces_the_checkpoint_that_the_limit_would_delete(llama, tmp_path):
    def save(limit):
        config = utils.ProjectConfiguration(tmp_path, None, True, total_limit=limit)
        return Loop(yk, llama, project_config=config).accelerator.save_state()

    assert save(limit=1) == save(limit=1)
    with pytest.raises(ValueError, match="exists already"):
        save(limit=2)


def test_a_state_loads_after_the_model_was_saved_into_its_folder(llama, tmp_path):
    loop = Loop(yk, llama)
    accelerator = loop.accelerator
    loop.run(BATCHES[:1])
    accelerator.save_state(tmp_path)
    accelerator.save_model(loop.model, tmp_path)
    assert (tmp_path / "generation_config.json").exists()
    accelerator.unwrap_model(loop.model).save_pretrained(tmp_path)
    wanted = loop.run(BATCHES[1:3])
    accelerator.load_state(tmp_path)
    assert loop.run(BATCHES[1:3]) == wanted


def test_trackers_get_no_token(tmp_path):
    accelerator = yk.Accelerator(log_with="tensorboard", project_dir=tmp_path)
    accelerator.init_trackers("run", {"hub_token": "hf_private", "name": "public"})
    accelerator.end_training()
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"public" in written and b"hf_private" not in written


def test_a_state_that_accelerate_saved_is_loaded(llama, tmp_path):
    theirs, ours = (Loop(kind, llama) for kind in BOTH[::-1])
    theirs.run(BATCHES[:2])
    theirs.accelerator.save_state(tmp_path)
    ours.accelerator.load_state(tmp_path)
    assert ours.run(BATCHES[2:]) == approx(theirs.run(BATCHES[2:]), rel=2e-5)


def test_save_model_writes_accelerates_files(tmp_path):
    folder = reference.make(tmp_path / "tied", "gpt2")
    for kind in BOTH:
        loop = Loop(kind, folder)
        loop.run(BATCHES[:1])
        loop.accelerator.save_model(loop.model, tmp_path / kind.__name__)
    ours, theirs = (
        safetensors.torch.load_file(tmp_path / kind.__name__ / "model.safetensors") for kind in BOTH
    )
    assert ours.keys() == theirs.keys()
    assert_same_weights(ours, theirs, 1e-4)


def test_a_teacher_two_students_and_folds(llama, tmp_path):
    def script(kind):
        accelerator, losses = kind.Accelerator(cpu=True), []
        for fold in range(2):
            teacher, *students = (zoo.load(llama, "clm") for _ in range(3))
            optimizers = [
                torch.optim.AdamW(m.parameters(), 0.01 * (i + 1)) for i, m in enumerate(students)
            ]
            optimizers[0] = accelerator.prepare(optimizers[0])
            teacher, *students = accelerator.prepare(teacher.eval(), *students)
            optimizers[1] = accelerator.prepare(optimizers[1])
            for number, batch in enumerate(BATCHES[fold : fold + 4]):
                with torch.no_grad():
                    target = teacher(**batch).logits * batch["attention_mask"][..., None]
                outputs = [student(**batch) for student in students]
                gap = outputs[0].logits * batch["attention_mask"][..., None] - target / 2
                accelerator.backward(loss := gap.square().mean() + outputs[1].loss)
                both = [p for student in students for p in student.parameters()]
                losses += [loss.item(), accelerator.clip_grad_norm_(both, 0.1).item()]
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
                if number in (0, 1):
                    (accelerator.load_state if number else accelerator.save_state)(
                        tmp_path / kind.__name__
                    )
            assert accelerator.free_memory(teacher, students) == [None, None]
        return losses

    assert script(yk) == approx(script(accelerate), rel=1e-4)


@pytest.mark.parametrize("way", [{}, {"num_processes": 2, "zero_stage": 2}], ids=str)
@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
def test_clipping_after_every_batch(llama, name, way):
    loops = [
        Loop(kind, llama, gradient_accumulation_steps=3, **w)
        for kind, w in zip(BOTH, (way, {}), strict=True)
    ]
    figures = []
    for loop in loops:
        for batch in BATCHES:
            with loop.accelerator.accumulate(loop.model):
                figures.append(loop.backward(batch))
                loop.accelerator.unscale_gradients()
                figures.append(
                    float(getattr(loop.accelerator, name)(loop.model.parameters(), 0.01) or 0)
                )
                loop.optimizer.step()
                loop.optimizer.zero_grad()
            loop.accelerator.free_memory()  # which must leave what the script still holds working
    assert figures[:12] == approx(figures[12:], rel=1e-4)
    assert_same_models(*loops)


@pytest.mark.parametrize(
    ("keyword", "plugin", "stage"),
    [
        ("deepspeed_plugin", lambda: accelerate.DeepSpeedPlugin(zero_stage=1), 1),
        ("fsdp_plugin", accelerate.FullyShardedDataParallelPlugin, 3),
    ],
)
def test_plugins_become_a_zero_stage(llama, keyword, plugin, stage):
    loop = Loop(yk, llama, **{keyword: (made := plugin())})
    assert trainer_of(loop.model).engine.options["zero_stage"] == stage
    assert getattr(loop.accelerator.state, keyword) is made


def test_the_optimizer_and_schedule_of_a_deepspeed_config(llama):
    automatic = dict.fromkeys(("warmup_max_lr", "warmup_num_steps", "total_num_steps"), "auto")
    config = {
        "zero_optimization": {"stage": 2},
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 7,
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": [0.5, 0.9], "eps": 1e-3}},
        "scheduler": {"type": "WarmupDecayLR", "params": automatic | {"warmup_type": "linear"}},
    }
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config)
    accelerator = yk.Accelerator(cpu=True, deepspeed_plugin=plugin)
    assert accelerate.state.AcceleratorState().deepspeed_plugin is plugin
    plugin.deepspeed_config["gradient_clipping"] = 0.05
    model, theirs = zoo.load(llama, "clm"), zoo.load(llama, "clm")
    dummy = DummyOptim(model.parameters(), lr=0.1)
    model, optimizer, schedule = accelerator.prepare(model, dummy, DummyScheduler(dummy, 6, 2))
    for batch in BATCHES * 2:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            accelerator.clip_grad_norm_(model.parameters(), 1e-9)
            optimizer.step()
            schedule.step()

    optimizer = torch.optim.AdamW(theirs.parameters(), betas=(0.5, 0.9), eps=1e-3, weight_decay=0)
    for step, rate in enumerate([0, 0, 0.05, 0.1, 0.075, 0.05]):
        for batch in (BATCHES * 2)[2 * step : 2 * step + 2]:
            (theirs(**batch).loss / 2).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.05)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    assert_same_weights(model.state_dict(), theirs.state_dict(), 1e-4)


def test_the_scaler_shows_the_loss_scale(llama):
    loop = Loop(yk, llama, mixed_precision="fp16")
    scaler = loop.accelerator.scaler
    first = scaler.get_scale()
    scaler.scale(loop.model(**BATCHES[0]).loss * 1e9).backward()
    scaler.step(loop.optimizer)
    scaler.update()
    assert loop.accelerator.optimizer_step_was_skipped and scaler.get_scale() == first / 2
    assert yk.Accelerator(cpu=True).scaler is None


@pytest.mark.parametrize("prepares", ["model", "optimizer"])
def test_a_loop_that_prepares_only_one_of_the_two(llama, monkeypatch, capsys, prepares):
    def script(kind):
        accelerator = kind.Accelerator(cpu=True, gradient_accumulation_steps=2)
        model, criterion = zoo.load(llama, "clm"), torch.nn.CrossEntropyLoss()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        schedule, losses = torch.optim.lr_scheduler.StepLR(optimizer, 2), []
        assert accelerator.prepare(criterion) is criterion
        if prepares == "model":
            model = accelerator.prepare(model)
        else:
            optimizer = accelerator.prepare(optimizer)
        for batch in BATCHES:
            with accelerator.accumulate(model):
                accelerator.backward(loss := model(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                schedule.step()
            losses.append(loss.item())
        return losses

    if prepares == "optimizer":
        with pytest.raises(yk.UnsupportedError, match="the model too"):
            script(yk)
        monkeypatch.delenv("YOKE_NATIVE_ONLY")
    assert script(yk) == approx(script(accelerate), rel=2e-5)
    assert ("PyTorch trains them" in capsys.readouterr().err) == (prepares == "optimizer")


class AdamWScheduleFree(torch.optim.Optimizer):
    """From the paper, by its sequences x and z, under the package's name and with its groups."""

    __module__ = "schedulefree"

    def __init__(self, parameters):
        settings = {"lr": 0.01, "betas": (0.8, 0.99), "eps": 1e-4, "weight_decay": 0.1}
        settings |= {"warmup_steps": 3, "r": 0, "weight_lr_power": 2, "train_mode": False}
        super().__init__(parameters, settings | {"k": 0, "weight_sum": 0, "lr_max": -1})
        self.rates = []

    @torch.no_grad()
    def train(self, share_of_x=0.8):
        for parameter, state in self.state.items():
            parameter.copy_(share_of_x * state["x"] + (1 - share_of_x) * state["z"])

    def eval(self):
        self.train(1)

    @torch.no_grad()
    def step(self, closure=None):
        count = len(self.rates) + 1
        self.rates.append(rate := 0.01 * min(count / 3, 1))
        for y in self.param_groups[0]["params"]:
            state = self.state[y] or {"x": y.clone(), "z": y.clone(), "v": 0}
            v = 0.99 * state["v"] + 0.01 * y.grad**2
            z = state["z"] - rate * (y.grad / ((v / (1 - 0.99**count)).sqrt() + 1e-4) + 0.1 * y)
            x = state["x"].lerp(z, rate**2 / sum(earlier**2 for earlier in self.rates))
            self.state[y] = {"x": x, "z": z, "v": v}
        self.train()


def test_schedule_free_adamw(llama, tmp_path):
    def start(kind):
        accelerator, model = kind.Accelerator(cpu=True), zoo.load(llama, "clm")
        return accelerator, *accelerator.prepare(model, AdamWScheduleFree(model.parameters()))

    def epoch(accelerator, model, optimizer):
        optimizer.train()
        for batch in BATCHES[:3]:
            accelerator.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
        optimizer.optimizer.eval()
        return model(**BATCHES[3]).loss.item()

    ours, resumed, copied, theirs = *(start(yk) for _ in range(3)), start(accelerate)
    assert epoch(*ours) == approx(epoch(*theirs), rel=2e-5)
    ours[0].save_state(tmp_path)
    resumed[0].load_state(tmp_path)
    for own, source in zip(copied[1:], ours[1:], strict=True):
        own.load_state_dict(source.state_dict())
    wanted = epoch(*theirs)
    for loop in (ours, resumed, copied):
        assert epoch(*loop) == approx(wanted, rel=2e-5)
        assert_same_weights(loop[1].state_dict(), theirs[1].state_dict(), 1e-4)


def test_mlflow_without_its_package(requests_to_mlflow, monkeypatch):  # noqa: F811
    monkeypatch.setattr(accelerate.tracking, "_available_trackers", [])
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "1")
    accelerator = yk.Accelerator(cpu=True, log_with="mlflow")
    accelerator.init_trackers("project", {"epochs": 3})
    accelerator.log({"loss": torch.tensor(0.5)}, step=3)
    accelerator.end_training()
    sent = {key: value for body in requests_to_mlflow for key, value in body.items()}
    assert (sent["params"], sent["status"]) == ([{"key": "epochs", "value": "3"}], "FINISHED")
    (metric,) = sent["metrics"]
    assert (metric["key"], metric["value"], metric["step"]) == ("loss", 0.5, 3)
