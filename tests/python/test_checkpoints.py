"""A run that is killed, damaged, moved or changed goes on exactly, or says why it cannot."""

import fcntl
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import oracle
import pytest
import torch
import zoo
from safetensors.torch import load_file, save_file
from support import Run, checkpoints_in, random_rows, read_json, slow_but
from transformers import TrainerState

ROWS = random_rows(22, longest=30)


@pytest.fixture
def options(yoke, tiny, tmp_path):
    return {
        "model_name_or_path": tiny,
        "train_file": yoke.file_for(ROWS),
        "output_dir": tmp_path / "out",
        "global_batch_size": 4,
        "learning_rate": 1e-3,
        "logging_steps": 3,
        "max_steps": 10,
        "save_steps": 4,
    }


def train(yoke, options, **changes):
    options = options | changes
    return Run(options["output_dir"], yoke("train", **options))


def rewind(run, step, to):
    """A copy of what the run had written by that step."""
    for earlier in run.checkpoints():
        if earlier <= step:
            shutil.copytree(run.folder / f"checkpoint-{earlier}", to / f"checkpoint-{earlier}")
    return to


def wait_for_step(process, step):
    assert any(line.startswith("step ") and int(line.split()[1]) >= step for line in process.stderr)


def stop_while_saving(process, folder):
    """Freezes it at a moment when a checkpoint is half written."""
    while process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        if any(folder.glob(".checkpoint-*")):
            return
        process.send_signal(signal.SIGCONT)
        time.sleep(0.001)


@pytest.mark.parametrize("kills", slow_but([10], [10, 50]))
def test_kills_change_nothing(yoke, options, tmp_path, kills):
    options |= {"max_steps": 12 * kills, "save_steps": 3, "save_total_limit": 2, "logging_steps": 1}
    options |= {"validation_file": yoke.file_for(ROWS[:4]), "eval_strategy": "epoch"}
    options |= {"load_best_model_at_end": True, "lr_scheduler_type": "cosine"}
    unbroken = train(yoke, options, output_dir=tmp_path / "unbroken")
    rng, folder, kills_while_saving = random.Random(0), options["output_dir"], 0
    for kill in range(kills):
        with yoke.start("train", **options) as process:
            if kill % 5:  # the others come while it starts or resumes
                wait_for_step(process, 8 * kill + rng.randrange(8))
            if kill % 3 == 1:
                stop_while_saving(process, folder)
            else:
                time.sleep(rng.uniform(0, 0.01 if kill % 5 else 0.04))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        kills_while_saving += any(folder.glob(".checkpoint-*"))
    run = train(yoke, options)
    assert kills_while_saving >= 3 and "resuming" in run.stderr and "warning" not in run.stderr
    assert run.weight_bytes() == unbroken.weight_bytes()
    assert run.history() == unbroken.history()
    assert {p.name for p in folder.iterdir()} == {p.name for p in unbroken.folder.iterdir()}


@pytest.mark.parametrize(
    ("family", "task", "changes"),
    [
        ("gpt2", "clm", {"save_dtype": "bfloat16", "save_safetensors": True}),
        ("llama", "clm", {"use_peft": True, "bf16": True, "lora_modules_to_save": "norm"}),
        ("bert", "classification", {"optim": "sgd", "optim_args": "momentum=0.9,dampening=0.1"}),
        ("roberta", "mlm", {"optim": "sgd", "dataloader_drop_last": True, "fp16": True}),
        ("t5", "seq2seq", {"optim": "adafactor", "micro_batch_tokens": 70}),
        ("qwen3", "token-classification", {"use_peft": True, "gradient_checkpointing": True}),
    ],
)
def test_a_moved_folder_resumes_exactly(yoke, options, tmp_path, family, task, changes):
    rows = zoo.rows_for(family, task, 22)
    options |= changes | {"model_name_or_path": zoo.make(tmp_path / "model", family, task)}
    options |= {"train_file": yoke.file_for(rows), "validation_file": yoke.file_for(rows[:5])}
    options |= {"eval_strategy": "epoch", "eval_on_start": True, "save_steps": 2}
    unbroken = train(yoke, options)
    for step in (4, 6, 10):  # 6 ends an epoch, whose evaluation follows the save
        run = train(yoke, options, output_dir=rewind(unbroken, step, tmp_path / f"moved {step}"))
        assert f"checkpoint-{step}, after step {step}" in run.stderr
        assert run.weight_bytes() == unbroken.weight_bytes()
        assert run.history() == unbroken.history()


def test_a_gpu_run_resumes_there_and_on_the_cpu(yoke, emulated, options, tmp_path):
    options |= {"max_steps": 3, "save_steps": 1, "global_batch_size": 2}
    unbroken = train(emulated, options)
    again = train(emulated, options, output_dir=rewind(unbroken, 1, tmp_path / "gpu"))
    assert again.weight_bytes() == unbroken.weight_bytes()
    moved = train(yoke, options, use_cpu=True, output_dir=rewind(unbroken, 1, tmp_path / "cpu"))
    assert "may differ in rounding" in moved.stderr
    assert moved.logged("loss") == pytest.approx(unbroken.logged("loss"), rel=1e-5)


def test_transformers_reads_a_checkpoint(yoke, options):
    run = train(yoke, options, save_safetensors=False)
    assert run.checkpoints() == [4, 8, 10]
    oracle.load_strictly(run.folder / "checkpoint-4")
    state = TrainerState.load_from_json(run.folder / "checkpoint-8/trainer_state.json")
    assert (state.global_step, state.save_steps, len(state.log_history)) == (8, 4, 2)
    assert read_json(run.folder / "checkpoint-8/yoke_checkpoint.json")["format_version"] == 1
    assert "after step 10" in train(yoke, options, save_safetensors=False).stderr


@pytest.mark.parametrize(
    ("changes", "kept"),
    [
        ({"save_steps": 0.25}, [3, 6, 9, 10]),
        ({"save_total_limit": 2}, [8, 10]),
        ({"save_steps": None}, [10]),
        ({"save_steps": None, "save_strategy": "epoch"}, [6, 10]),
        ({"save_steps": None, "save_strategy": "no"}, []),
    ],
)
def test_which_checkpoints_are_kept(yoke, options, changes, kept):
    assert train(yoke, options, **changes).checkpoints() == kept


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    path.write_bytes(data)


def test_damage_to_any_file_is_passed_over(yoke, options, tmp_path):
    unbroken = train(yoke, options)
    harms = [flip_a_bit, lambda path: path.write_bytes(b""), lambda path: path.unlink()]
    for i, path in enumerate(sorted((unbroken.folder / "checkpoint-8").iterdir())):
        folder = rewind(unbroken, 8, tmp_path / f"damaged{i}")
        harms[i % 3](folder / "checkpoint-8" / path.name)
        run = train(yoke, options, output_dir=folder)
        assert "warning: passing over" in run.stderr and "after step 4" in run.stderr
        assert run.weight_bytes() == unbroken.weight_bytes()

    folder = options["output_dir"] = rewind(unbroken, 4, tmp_path / "hopeless")
    flip_a_bit(folder / "checkpoint-4/optimizer.safetensors")
    assert "no whole checkpoint" in yoke.error("train", **options)
    named = yoke.error("train", resume_from_checkpoint=folder / "checkpoint-4", **options)
    assert "optimizer.safetensors does not match its checksum" in named
    (folder / "checkpoint-4/yoke_checkpoint.json").write_text('{"format_version": 2}')
    assert "update yoke" in yoke.error("train", **options)


def test_a_change_is_named(yoke, options, tmp_path):
    first = train(yoke, options)
    weights = first.weight_bytes()
    for changes, words in [
        ({"max_steps": 12}, "was 10 and is 12"),
        ({"learning_rate": 0.01}, "--learning_rate was 0.001 and is 0.01"),
        ({"lr_scheduler_type": "cosine"}, '--lr_scheduler_type was "linear"'),
        ({"global_batch_size": 2}, "batch size of a step was 4 and is 2"),
        ({"seed": 1}, "--seed"),
        ({"train_file": yoke.file_for(ROWS[::-1])}, "the training data"),
        ({"max_train_samples": 21}, "the training data"),
        ({"model_name_or_path": first.folder / "checkpoint-4"}, "the model or its config"),
        ({"optim": "sgd", "resume_from_checkpoint": True}, '--optim was "adamw"'),
        ({"resume_from_checkpoint": False}, "holds checkpoints already"),
    ]:
        assert words in yoke.error("train", **options | changes)
    assert first.weight_bytes() == weights

    same = {"learning_rate": "0.0010", "optim": "adamw_torch", "train_file": yoke.file_for(ROWS)}
    same |= {"global_batch_size": None, "per_device_train_batch_size": 4, "logging_steps": 1}
    assert "warning" not in train(yoke, options | same).stderr
    longer = train(yoke, options, max_steps=14, resume_from_checkpoint=True)
    assert "warning: " in longer.stderr and "was 10 and is 14" in longer.stderr
    assert longer.checkpoints() == [4, 8, 10, 12, 14]

    other = {"model_name_or_path": zoo.make(tmp_path / "llama", "llama")}
    error = yoke.error("train", resume_from_checkpoint=True, **options | other)
    assert "it is of another model" in error


def test_a_named_checkpoint_resumes_into_another_folder(yoke, options, tmp_path):
    first = train(yoke, options)
    options |= {"resume_from_checkpoint": first.folder / "checkpoint-4"}
    run = train(yoke, options, output_dir=tmp_path / "other")
    assert run.weight_bytes() == first.weight_bytes() and run.checkpoints() == [8, 10]
    assert "holds checkpoints" in yoke.error("train", **options | {"output_dir": run.folder})
    assert train(yoke, options).weight_bytes() == run.weight_bytes()


def test_overwriting_removes_only_yokes_checkpoints(yoke, options):
    folder = train(yoke, options).folder
    from_within = {"model_name_or_path": folder / "checkpoint-4", "overwrite_output_dir": True}
    assert "which this run starts from" in yoke.error("train", **options | from_within)
    (folder / "checkpoint-99").mkdir()
    (folder / "checkpoint-99/notes.txt").write_text("mine")
    run = train(yoke, options, overwrite_output_dir=True, max_steps=5)
    assert "resuming" not in run.stderr and run.checkpoints() == [4, 5, 99]
    without = {"overwrite_output_dir": True, "save_strategy": "no", "save_steps": None}
    assert train(yoke, options | without).checkpoints() == [99]


def test_a_model_alone_is_not_resumed_unasked(yoke, options, tmp_path):
    options |= {"save_only_model": True}
    run = train(yoke, options)
    assert not list(run.folder.glob("*/optimizer*"))
    options["output_dir"] = rewind(run, 4, tmp_path / "again")
    assert "left its optimizer out" in yoke.error("train", **options)
    assert "after step 4" in train(yoke, options, resume_from_checkpoint=True).stderr


def test_two_runs_cannot_share_a_folder(yoke, options):
    options |= {"max_steps": 10**8, "save_steps": 10**7}
    with yoke.start("train", **options) as process:
        wait_for_step(process, 1)
        error = yoke.error("train", overwrite_output_dir=True, **options)
        process.kill()
    assert "another run is using" in error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_command_goes_on(yoke, options, tmp_path, number):
    options |= {"max_steps": 300, "save_steps": 1000, "eval_strategy": "steps", "eval_steps": 20}
    options |= {"validation_file": yoke.file_for(ROWS * 20), "logging_steps": 1}
    for step in (7, 20):  # the second most likely lands in an evaluation
        with yoke.start("train", **options) as process:
            wait_for_step(process, step)
            process.send_signal(number)
            assert "run the same command\n" in process.stderr.read()
        assert process.returncode == 128 + number
    assert {path.name[:11] for path in options["output_dir"].iterdir()} == {"checkpoint-"}
    run, unbroken = train(yoke, options), train(yoke, options, output_dir=tmp_path / "unbroken")
    assert run.weight_bytes() == unbroken.weight_bytes() and run.history() == unbroken.history()


@pytest.fixture
def hang_ups():
    """Under nohup, child processes would inherit the wish to ignore them."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGPIPE])
def test_a_lost_terminal_or_reader_saves_too(yoke, options, hang_ups, number):
    options |= {"max_steps": 10**6, "save_steps": 10**6, "logging_steps": 1}
    with yoke.start("train", **options) as process:
        wait_for_step(process, 2)
        if number == signal.SIGPIPE:
            process.stderr.close()
        else:
            process.send_signal(number)
            process.send_signal(number)  # the shell passes the terminal's on
            process.stderr.read()
    assert process.returncode == 128 + number
    (step,) = checkpoints_in(options["output_dir"])
    with yoke.start("train", **options) as process:
        resumed = next(line for line in process.stderr if line.startswith("resuming"))
        process.kill()
    assert f"checkpoint-{step}," in resumed


def test_nohup_and_no_standard_error_stop_nothing(yoke, options):
    options |= {"max_steps": 12, "save_steps": 1, "save_total_limit": 1, "logging_steps": 1}
    command = yoke.command("train", **options)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["nohup", *command], **pipes) as process:
        wait_for_step(process, 1)
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert process.returncode == 0
    weights = (options["output_dir"] / "model.safetensors").read_bytes()
    shutil.rmtree(options["output_dir"])
    subprocess.run(["sh", "-c", '"$@" <&- 2>&-', "sh", *command], check=True)
    assert train(yoke, options).weight_bytes() == weights


def test_a_rewind_sets_the_later_checkpoints_aside(yoke, options):
    options |= {"max_steps": 200, "save_steps": 40, "logging_steps": 1}
    abandoned = train(yoke, options)
    weights, folder = abandoned.weight_bytes(), abandoned.folder
    options |= {"learning_rate": 1e-4, "resume_from_checkpoint": folder / "checkpoint-40"}
    with yoke.start("train", **options) as process:
        fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)  # so that it cannot run far ahead
        wait_for_step(process, 41)
        process.terminate()
        assert "with --resume_from_checkpoint auto" in process.stderr.read()
    assert checkpoints_in(folder / "set-aside-1") == [80, 120, 160, 200]
    run = train(yoke, options, resume_from_checkpoint="auto")
    assert run.weight_bytes() != weights and max(run.logged("learning_rate")[40:]) < 1e-4


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_lasting_nan_is_diagnosed_and_never_saved(yoke, tiny, options, tmp_path, precision):
    model = shutil.copytree(tiny, tmp_path / "spoiled")
    weights = load_file(model / "model.safetensors")
    weights["transformer.h.1.ln_2.bias"][3] = torch.nan
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    options |= {"model_name_or_path": model, precision: True}
    for changes in ({}, {"save_steps": 100}, {"save_steps": 100, "max_steps": 50}):
        assert "transformer.h.1.ln_2.bias" in yoke.error("train", status=1, **options | changes)
        assert not any(options["output_dir"].iterdir())


def test_weights_that_overflow_are_never_saved(yoke, options):
    options |= {"optim": "sgd", "learning_rate": 1e6, "weight_decay": 1e6, "save_steps": 1}
    assert "--learning_rate" in yoke.error("train", status=1, **options)
    assert checkpoints_in(options["output_dir"])
    for path in options["output_dir"].glob("*/model.safetensors"):
        assert all(tensor.isfinite().all() for tensor in load_file(path).values())
    options |= {"max_steps": 1, "save_dtype": "float16", "overwrite_output_dir": True}
    assert "another --save_dtype" in yoke.error("train", status=1, **options)


def test_the_plan_lists_the_rows_that_training_draws(yoke, tiny, tmp_path):
    options = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "data_seed": 5}
    options |= {"num_train_epochs": 2.5, "dataloader_drop_last": True}
    plan = yoke.plan(tiny, ROWS, dump_order=tmp_path / "order.jsonl", **options)
    draws = [json.loads(line) for line in (tmp_path / "order.jsonl").read_text().splitlines()]
    assert (plan["steps"], plan["rows"], len(draws)) == (8, 22, 20 + 20 + 16)
    assert not (tmp_path / "trainer_output").exists()
    run = yoke.train(tiny, ROWS, learning_rate=0, dropout=0, **options)
    model = oracle.load(tiny)
    for step, loss in enumerate(run.logged("loss"), 1):
        rows = [ROWS[draw["row"]] for draw in draws if draw["step"] == step]
        assert loss == pytest.approx(oracle.score(model, rows), rel=1e-5)
    del options["dataloader_drop_last"]
    tokens = yoke.train(tiny, ROWS, **options).state["num_input_tokens_seen"]
    assert yoke.plan(tiny, ROWS, **options)["tokens"] == tokens


ENDLESS_SCRIPT = """
import sys, yoke
args = yoke.TrainingArguments("out", max_steps=10**6, save_steps=10**6, logging_steps=1)
rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
yoke.Trainer(yoke.AutoModel.from_pretrained(sys.argv[1]), args, train_dataset=rows).train()
"""


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGPIPE])
def test_python_saves_for_a_lost_terminal_or_reader(tiny, tmp_path, hang_ups, number):
    command = [sys.executable, "-u", "-c", ENDLESS_SCRIPT, tiny]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        wait_for_step(process, 2)
        if number == signal.SIGPIPE:
            process.stderr.close()
        else:
            process.send_signal(number)
            process.stderr.read()
    assert process.returncode == 128 + number and len(checkpoints_in(tmp_path / "out")) == 1
