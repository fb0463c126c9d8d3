"""Resuming what Trainer and Accelerate saved. The oracle is their own resumed run."""

import json
import os
import shutil

import peft
import pytest
import torch
import transformers as hf
import zoo
from pytest import approx
from safetensors.torch import load_file
from support import Run, checkpoints_in, read_json, slow_but

import yoke as yk

# An epoch has three steps, of which the last is short.
SETTINGS = {"max_steps": 7, "per_device_train_batch_size": 4, "learning_rate": 1e-3}
SETTINGS |= {"weight_decay": 0.1, "warmup_steps": 2, "logging_steps": 1, "use_cpu": True}
SETTINGS |= {"save_steps": 1}
QUIET = {"report_to": "none", "disable_tqdm": True}
RENAMED = ("qwen3_moe", "gpt_neox")


class Case:
    """A run of Trainer, with a checkpoint at each step."""

    def __init__(self, folder, family, task=None, lora=None, config=(), **settings):
        self.folder, self.lora, self.settings = folder, lora, SETTINGS | settings
        self.task = task or zoo.own_task(family)
        rates = hf.AutoConfig.for_model(family).to_dict()
        off = {k: 0.0 for k, v in rates.items() if "drop" in k and isinstance(v, float)}
        self.source = zoo.make(folder / "model", family, self.task, **off | dict(config))
        self.rows = zoo.rows_for(family, self.task, count=10, longest=16)
        self.saved = folder / "saved"

    def model(self):
        model = zoo.load(self.source, self.task)
        torch.manual_seed(0)
        return peft.get_peft_model(model, peft.LoraConfig(**self.lora)) if self.lora else model

    def trainer(self, library, folder, model=None, more=(), **changes):
        model = model or self.model()
        args = library.TrainingArguments(folder, **self.settings | QUIET | changes)

        def collate(rows):
            return zoo.collate(rows, model.config.pad_token_id or 0)

        trainer = library.Trainer(model, args, collate, self.rows, self.rows, **dict(more))
        if library is hf:
            trainer.model_accepts_loss_kwargs = False
        return trainer

    def save(self, **how):
        self.trainer(hf, self.saved, **how).train()
        return self

    def at(self, step):
        return self.saved / f"checkpoint-{step}"

    def resumed(self, library, step, **how):
        # Trainer 5.17 does not restore the tensors that its files name differently.
        is_renamed = hf.AutoConfig.from_pretrained(self.source).model_type in RENAMED
        if library is hf and is_renamed and not self.lora:
            how = {"model": zoo.load(self.at(step), self.task)} | how
        trainer = self.trainer(library, self.folder / f"{library.__name__}{step}", **how)
        trainer.train(str(self.at(step)))
        return trainer

    def options(self, yoke, **changes):
        files = {"model_name_or_path": self.source, "train_file": yoke.file_for(self.rows)}
        return self.settings | files | {"output_dir": yoke.folder / f"out{yoke.runs}"} | changes

    def command(self, yoke, step, **changes):
        options = self.options(yoke, resume_from_checkpoint=self.at(step), **changes)
        return Run(options["output_dir"], yoke("train", **options))

    def copy(self, folder, *steps):
        for step in steps:
            shutil.copytree(self.at(step), folder / f"checkpoint-{step}")
        return folder / f"checkpoint-{steps[-1]}"


def logged(trainer, key="loss"):
    return [entry[key] for entry in trainer.state.log_history if key in entry]


def assert_moved_alike(ours, wanted, start):
    """A moment that went to the wrong tensor would move both by far more than this."""
    ours, wanted, start = map(zoo.comparable, (ours, wanted, start))
    for name, tensor in wanted.items():
        assert (ours[name] - tensor).norm() <= 0.01 * (start[name] - tensor).norm(), name


def weights_in(folder, case):
    if case.lora:
        return load_file(folder / "adapter_model.safetensors")
    return zoo.load(folder, case.task).state_dict()


def assert_command_follows(yoke, case, step, **options):
    theirs, run = case.resumed(hf, step), case.command(yoke, step, **options)
    assert "not resumed exactly" not in run.stderr
    for key in ("loss", "learning_rate"):
        assert run.logged(key) == approx(logged(theirs, key), rel=1e-4)
    last = case.folder / f"transformers{step}/checkpoint-7"
    assert_moved_alike(*(weights_in(f, case) for f in (run.folder, last, case.at(step))))


def assert_python_follows(case, step, make=lambda library: {}):
    theirs, ours = (case.resumed(library, step, **make(library)) for library in (hf, yk))
    for key in ("loss", "learning_rate", "eval_loss"):
        assert logged(ours, key) == approx(logged(theirs, key), rel=1e-4)
    assert ours.state.epoch == approx(theirs.state.epoch)
    start = case.trainer(hf, case.folder / "start")
    start._load_from_checkpoint(str(case.at(step)))
    assert_moved_alike(*(trainer.model.state_dict() for trainer in (ours, theirs, start)))
    return ours, theirs


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("llama"), "llama").save()


@pytest.mark.parametrize("family", slow_but(("gpt2", "qwen3", "xlm-roberta", "mt5"), zoo.FAMILIES))
def test_the_command_resumes_each_family(yoke, tmp_path, family):
    assert_command_follows(yoke, Case(tmp_path, family).save(), 4)


@pytest.mark.parametrize(
    "options",
    [
        {"num_processes": 2, "zero_stage": 3},
        {"num_processes": 2, "device_map": "auto"},
    ],
)
def test_an_epochs_end_and_other_ranks_keep_the_batch(yoke, llama, options):
    assert_command_follows(yoke, llama, 3, **options)


@pytest.mark.parametrize(
    ("family", "task", "settings"),
    [
        ("bert", "classification", {"optim": "adafactor"}),
        ("qwen3_5_text", "classification", {"optim": "adafactor"}),
        ("t5", "classification", {"optim": "sgd", "learning_rate": 0.1}),
        ("xlm-roberta", "token-classification", {}),
    ],
)
def test_classifiers_and_other_optimizers(yoke, tmp_path, family, task, settings):
    assert_command_follows(yoke, Case(tmp_path, family, task, **settings).save(), 2)


def test_an_adapter_with_modules_to_save(yoke, tmp_path):
    lora = {"task_type": "SEQ_CLS", "r": 4, "target_modules": ["query", "value", "key"]}
    case = Case(tmp_path, "bert", "classification", lora).save()
    options = {"use_peft": True, "lora_r": 4, "lora_alpha": 8, "lora_dropout": 0}
    assert_command_follows(yoke, case, 4, lora_target_modules="query,key,value", **options)
    assert_python_follows(case, 3)
    error = yoke.error("train", **case.options(yoke, resume_from_checkpoint=case.at(4)))
    assert "holds a LoRA adapter" in error


def test_an_adapter_on_experts(yoke, tmp_path):
    case = Case(tmp_path, "qwen3_moe", lora={"r": 4, "target_modules": "all-linear"}).save()
    options = {"use_peft": True, "lora_r": 4, "lora_alpha": 8, "lora_target_modules": "all-linear"}
    assert_command_follows(yoke, case, 4, **options)
    assert_python_follows(case, 3)


def test_frozen_tensors_and_a_scripts_own_groups(yoke, tmp_path):
    case = Case(tmp_path, "llama")

    def make(library):
        model = case.model()
        model.model.embed_tokens.requires_grad_(False)
        layers = model.model.layers
        groups = [
            {"params": [*layers[1].parameters(), *layers[0].parameters()]},
            {"params": [model.lm_head.weight, model.model.norm.weight], "lr": 3e-3},
        ]
        optimizer = torch.optim.AdamW(groups, 1e-3)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
        return {"model": model, "more": {"optimizers": (optimizer, scheduler)}}

    ours, _ = assert_python_follows(case.save(**make(hf)), 4, make)
    error = yoke.error("train", **case.options(yoke, resume_from_checkpoint=case.at(4)))
    assert "optimizer.pt does not fit: its group 0 has 18 parameters" in error

    again = case.trainer(yk, tmp_path / "again", **make(yk))
    again.train(str(tmp_path / "yoke4/checkpoint-5"))
    assert logged(again) == logged(ours)
    assert torch.equal(again.model.lm_head.weight, ours.model.lm_head.weight)


def test_trls_checkpoint_of_an_adapter(tmp_path):
    import datasets
    import trl

    source = zoo.make(tmp_path / "model", "llama")
    data = datasets.Dataset.from_dict({"text": [f"row {i} " * (i + 1) for i in range(10)]})

    def train(library, name, resume=None):
        args = library.SFTConfig(str(tmp_path / name), bf16=False, **SETTINGS | QUIET)
        lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
        trainer = library.SFTTrainer(str(source), args, train_dataset=data, peft_config=lora)
        trainer.train(resume)
        return logged(trainer), load_file(
            tmp_path / name / "checkpoint-7/adapter_model.safetensors"
        )

    train(trl, "saved")
    checkpoint = tmp_path / "saved/checkpoint-4"
    wanted, theirs = train(trl, "theirs", str(checkpoint))
    losses, ours = train(yk, "ours", str(checkpoint))
    assert losses == approx(wanted, rel=1e-4)
    assert_moved_alike(ours, theirs, load_file(checkpoint / "adapter_model.safetensors"))


def test_a_parameter_that_never_had_a_gradient(tmp_path):
    case = Case(tmp_path, "bert", config={"tie_word_embeddings": False}).save()
    saved = torch.load(case.at(4) / "optimizer.pt")
    assert len(saved["state"]) < sum(len(group["params"]) for group in saved["param_groups"])
    theirs, ours = (case.resumed(library, 4) for library in (hf, yk))
    assert logged(ours) == approx(logged(theirs), rel=1e-4)


def regroup(checkpoint, model, names_in_order, decays):
    """Rewrites optimizer.pt as a release with another order or rule of decay saves it."""
    saved, names = torch.load(checkpoint / "optimizer.pt"), list(dict(model.named_parameters()))
    is_vector = {name: weight.ndim == 1 for name, weight in model.named_parameters()}
    states = dict(zip(sorted(names, key=is_vector.get), saved["state"].values(), strict=True))
    order = sorted(names_in_order, key=lambda name: not decays(name))
    saved["state"] = {i: states[name] for i, name in enumerate(order)}
    count = sum(map(decays, order))
    saved["param_groups"][0]["params"] = list(range(count))
    saved["param_groups"][1]["params"] = list(range(count, len(order)))
    torch.save(saved, checkpoint / "optimizer.pt")


def test_the_groups_and_files_of_version_4(yoke, llama, tmp_path):
    wanted, model = llama.command(yoke, 4).weight_bytes(), llama.model()
    for decays in (lambda name: True, lambda name: "layernorm" not in name):
        checkpoint = llama.copy(tmp_path / str(yoke.runs), 4)
        regroup(checkpoint, model, list(dict(model.named_parameters())), decays)
        torch.save(load_file(checkpoint / "model.safetensors"), checkpoint / "pytorch_model.bin")
        (checkpoint / "model.safetensors").unlink()
        options = llama.options(yoke, resume_from_checkpoint=checkpoint)
        assert Run(options["output_dir"], yoke("train", **options)).weight_bytes() == wanted

    case = Case(tmp_path, "roberta").save()
    wanted, model = case.command(yoke, 4).weight_bytes(), case.model()
    shapes = dict(model.named_parameters())
    first = [f"roberta.embeddings.{part}_embeddings.weight" for part in ("word", "position")]
    regroup(case.at(4), model, list(dict.fromkeys([*first, *shapes])), lambda n: shapes[n].ndim > 1)
    shards = zoo.load(case.at(4), "mlm")
    (case.at(4) / "model.safetensors").unlink()
    shards.save_pretrained(case.at(4), max_shard_size="30KB")
    assert case.command(yoke, 4).weight_bytes() == wanted


def test_the_best_model_the_plateau_and_the_patience_go_on(tmp_path):
    # The loss falls, so where a greater one counts as better the first evaluation stays the best.
    settings = {"eval_strategy": "steps", "eval_steps": 1, "per_device_eval_batch_size": 10}
    settings |= {"load_best_model_at_end": True, "greater_is_better": True, "warmup_steps": 0}
    settings |= {"lr_scheduler_type": "reduce_lr_on_plateau"}
    settings |= {"lr_scheduler_kwargs": {"mode": "max", "patience": 1, "factor": 0.5}}
    settings |= {"restore_callback_states_from_checkpoint": True}

    def make(library):
        return {"more": {"callbacks": [hf.EarlyStoppingCallback(5)]}}

    case = Case(tmp_path, "llama", **settings).save(**make(hf))
    ours, theirs = assert_python_follows(case, 4, make)
    assert ours.state.global_step == theirs.state.global_step == 6
    assert len(set(logged(ours, "learning_rate"))) == 3
    assert ours.state.best_model_checkpoint == str(case.at(1))
    assert ours.state.best_metric == theirs.state.best_metric


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_resuming_in_place_leaves_trainers_checkpoints_as_they_are(yoke, llama, tmp_path):
    folder = tmp_path / "out"
    llama.copy(folder, 2, 4)
    before = contents(folder)
    (llama.copy(folder, 5) / "trainer_state.json").unlink()  # as if Trainer was killed
    options = llama.options(yoke, output_dir=folder, save_total_limit=1)
    error = yoke.error("train", **options | {"learning_rate": 0.1, "seed": 1})
    assert "--learning_rate was 0.001 and is 0.1; --seed was 42 and is 1" in error
    error = yoke.error("train", **options | {"train_file": yoke.file_for(llama.rows * 2)})
    assert "the training data" in error
    run = Run(folder, yoke("train", **options))
    assert run.weight_bytes() == llama.command(yoke, 4).weight_bytes()
    assert run.checkpoints() == [2, 4, 7] and before.items() <= contents(folder).items()
    losses = run.logged("loss")
    assert run.logged("train_loss") == approx([sum(losses) / 7])


def test_a_run_that_overwrites_is_resumed_before_trainers_later_step(yoke, llama, tmp_path):
    llama.copy(folder := tmp_path / "out", 6)
    options = llama.options(yoke, output_dir=folder, max_steps=2)
    yoke("train", overwrite_output_dir=True, **options)
    assert "another run has saved here after it" in yoke("train", **options).stderr
    assert checkpoints_in(folder) == [1, 2] and checkpoints_in(folder / "set-aside-1") == [6]


def test_fsdps_whole_state_goes_by_its_names(yoke, llama, tmp_path):
    checkpoint, model = llama.copy(tmp_path, 4), llama.model()
    saved = torch.load(checkpoint / "optimizer.pt")
    names = [name for name, _ in sorted(model.named_parameters(), key=lambda p: p[1].ndim == 1)]
    states = {names[number]: state for number, state in saved["state"].items()}
    whole = {"state": states, "param_groups": [{"params": sorted(names)}]}
    torch.save(whole, checkpoint / "optimizer.bin")
    (checkpoint / "optimizer.pt").unlink()
    options = llama.options(yoke, resume_from_checkpoint=checkpoint)
    resumed = Run(options["output_dir"], yoke("train", **options))
    assert resumed.weight_bytes() == llama.command(yoke, 4).weight_bytes()


def test_trainers_save_over_one_of_yokes_is_resumed(yoke, llama):
    run = llama.command(yoke, 3)
    checkpoint = run.folder / "checkpoint-4"
    shutil.copytree(llama.at(4), checkpoint, dirs_exist_ok=True, copy_function=shutil.copy)
    options = llama.options(yoke, resume_from_checkpoint=checkpoint)
    resumed = Run(options["output_dir"], yoke("train", **options))
    assert resumed.weight_bytes() == llama.command(yoke, 4).weight_bytes()


def test_without_an_optimizer_it_goes_on_with_a_warning(yoke, llama, tmp_path):
    checkpoint = llama.copy(tmp_path, 4)
    for name in ("optimizer.pt", "scheduler.pt", "rng_state.pth"):
        (checkpoint / name).unlink()
    options = llama.options(yoke, resume_from_checkpoint=checkpoint)
    run = Run(options["output_dir"], yoke("train", **options))
    assert "--save_only_model left its optimizer out" in run.stderr
    assert run.logged("loss")[:5] == approx(llama.command(yoke, 4).logged("loss")[:5])


def test_fp16_goes_on_with_its_loss_scale_and_skipped_steps(yoke, llama, tmp_path):
    checkpoint = llama.copy(tmp_path, 4)
    torch.save({"scale": 512.0, "_growth_tracker": 3}, checkpoint / "scaler.pt")
    scheduler = torch.load(checkpoint / "scheduler.pt")
    torch.save(scheduler | {"last_epoch": 3}, checkpoint / "scheduler.pt")
    state = read_json(checkpoint / "trainer_state.json")
    state["log_history"][0] |= {"grad_norm": float("inf"), "note": 'NaN \\" NaN'}
    (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    options = llama.options(yoke, resume_from_checkpoint=checkpoint, fp16=True)
    run = Run(options["output_dir"], yoke("train", **options))
    progress = read_json(run.folder / "checkpoint-5/yoke_run.json")["progress"]
    assert (progress["loss_scale"], progress["steps_at_this_scale"]) == (512, 4)
    assert run.logged("learning_rate")[4] == run.logged("learning_rate")[3]
    assert run.logged("grad_norm")[0] is None and run.logged("note") == ['NaN \\" NaN']


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def change_states(change):
    def apply(checkpoint):
        saved = torch.load(checkpoint / "optimizer.pt")
        saved["state"] = {key: change(state, checkpoint) for key, state in saved["state"].items()}
        torch.save(saved, checkpoint / "optimizer.pt")

    return apply


def cut(name):
    return lambda folder: os.truncate(folder / name, (folder / name).stat().st_size // 2)


FAULTS = {
    "DeepSpeed's shards": lambda folder: (folder / "global_step4").mkdir(),
    "FSDP's shards": lambda folder: (folder / "optimizer_0").mkdir(),
    "quantized state": change_states(lambda s, _: {"state1": s["exp_avg"].to(torch.uint8)}),
    'it has "max_exp_avg_sq"': change_states(lambda s, _: s | {"max_exp_avg_sq": s["exp_avg"] + 1}),
    "cannot be this run's": change_states(lambda s, _: s | {"exp_avg": s["exp_avg"].flatten()}),
    "no valid count of steps": change_states(lambda s, f: s | {"step": Payload(f / "ran")}),
    "optimizer.pt is truncated": cut("optimizer.pt"),
    "model.safetensors is truncated": cut("model.safetensors"),
    "trainer_state.json is cut short": cut("trainer_state.json"),
    "is not the state_dict()": lambda folder: torch.save([1], folder / "optimizer.pt"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_what_cannot_be_resumed_is_named(yoke, llama, tmp_path, words):
    FAULTS[words](checkpoint := llama.copy(tmp_path, 4))
    assert words in yoke.error("train", **llama.options(yoke, resume_from_checkpoint=checkpoint))
    assert not (checkpoint / "ran").exists()


@pytest.mark.parametrize("optim", ["adamw_torch", "adamw_8bit"])
def test_each_rank_takes_its_shard_of_8bit_state(yoke, tmp_path, optim):
    case = Case(tmp_path, "llama", config={"hidden_size": 128}, optim="adamw_8bit", max_steps=3)
    alone = case.save().command(yoke, 2, optim=optim)
    sharded = case.command(yoke, 2, optim=optim, num_processes=3, zero_stage=3)
    assert_moved_alike(*(weights_in(f, case) for f in (sharded.folder, alone.folder, case.at(2))))


def test_frozen_tensors_with_other_values_are_refused(llama, tmp_path):
    model = llama.model()
    model.lm_head.weight.requires_grad_(False).mul_(2)
    with pytest.raises(yk.UnsupportedError, match=r"other values for lm_head\.weight"):
        llama.trainer(yk, tmp_path, model).train(str(llama.at(4)))


class Average:
    """An object of a script's own, whose state JSON cannot hold."""

    def __init__(self):
        self.state = {"seen": {0}, "weights": torch.zeros(5000), "dtype": torch.half}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def loop(case, library, load=None, save=None):
    """Three steps. The rows are drawn at random, so the random state matters too."""
    accelerator, model, average = library.Accelerator(cpu=True), case.model(), Average()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    accelerator.register_for_checkpointing(average)
    if load:
        accelerator.load_state(load)
    losses = []
    for _ in range(3):
        loss = zoo.loss_of(model, [case.rows[i] for i in torch.randperm(10)[:4]])
        losses.append(loss.item())
        accelerator.backward(loss)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        average.state["seen"].add(len(average.state["seen"]))
        average.state["weights"] += 1
    if save:
        accelerator.save_state(save)
    return losses, accelerator.unwrap_model(model).state_dict(), average.state


@pytest.mark.parametrize(
    ("family", "lora"),
    [("t5", None), ("bert", None), ("llama", {"r": 2, "modules_to_save": ["lm_head"]})],
)
def test_load_state_reads_accelerates_folder(tmp_path, family, lora):
    import accelerate

    case, folder = Case(tmp_path, family, lora=lora), str(tmp_path / "state")
    _, start, _ = loop(case, accelerate, save=folder)
    wanted, weights, _ = loop(case, accelerate, load=folder)
    losses, ours, state = loop(case, yk, load=folder, save=tmp_path / "yokes")
    assert losses == approx(wanted, rel=1e-4)
    assert_moved_alike(ours, weights, start)
    assert state["seen"] == set(range(7)) and state["dtype"] == torch.half
    assert loop(case, yk, load=tmp_path / "yokes")[2]["weights"].tolist() == [9] * 5000

    torch.save(Payload(tmp_path / "ran"), tmp_path / "state/custom_checkpoint_0.pkl")
    with pytest.raises(yk.UnsupportedError, match="runs nothing from a file"):
        loop(case, yk, load=folder)
    assert not (tmp_path / "ran").exists()
