"""Scripts that run again into one folder, call train() twice, or loop over folds."""

import itertools
import json
import shutil
import signal
import subprocess
import sys

import pytest
import transformers as hf
from oracle import collate, load
from support import checkpoints_in, make_tiny_model, random_rows
from test_disk_faults import faulty  # noqa: F401
from transformers.trainer_utils import get_last_checkpoint

import yoke as yk

ROWS = random_rows(4, longest=12)
SETTINGS = {"max_steps": 2, "save_steps": 1, "use_cpu": True, "report_to": "none"}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("small"), n_embd=4, n_head=1, n_layer=1)


def trainer_for(source, folder, library=yk, **changes):
    args = library.TrainingArguments(folder, disable_tqdm=True, **SETTINGS | changes)
    return library.Trainer(load(source), args, collate, ROWS)


def places(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.glob("**/checkpoint-*"))


@pytest.mark.parametrize("overwrites", [False, True])
def test_each_run_sets_the_last_ones_checkpoints_aside(small, tmp_path, capfd, overwrites):
    trainer_for(small, tmp_path, hf, max_steps=9, save_steps=9).train()
    trainer = trainer_for(small, tmp_path, overwrite_output_dir=overwrites)
    trainer.train()
    first = (tmp_path / "checkpoint-2/model.safetensors").read_bytes()
    trainer.train()
    assert capfd.readouterr().err.count("of an earlier run") == 2
    assert checkpoints_in(tmp_path / "set-aside-1") == [9]
    assert (tmp_path / "set-aside-2/checkpoint-2/model.safetensors").read_bytes() == first
    assert get_last_checkpoint(tmp_path) == str(tmp_path / "checkpoint-2")
    assert (tmp_path / "checkpoint-2/model.safetensors").read_bytes() != first


def test_the_limit_counts_them_and_takes_only_their_own_files(small, tmp_path):
    trainer_for(small, tmp_path, hf).train()
    (tmp_path / "checkpoint-1/notes.txt").write_text("mine")
    trainer_for(small, tmp_path, save_total_limit=3).train()
    assert [p.name for p in (tmp_path / "set-aside-1/checkpoint-1").iterdir()] == ["notes.txt"]
    assert (tmp_path / "set-aside-1/checkpoint-2/optimizer.pt").exists()
    for _ in range(3):
        trainer_for(small, tmp_path, save_total_limit=3).train()
    aside = ["set-aside-1/checkpoint-1", "set-aside-4/checkpoint-2"]
    assert places(tmp_path) == ["checkpoint-1", "checkpoint-2", *aside]
    assert len(list(tmp_path.glob("set-aside-*"))) == 2


def test_the_limit_spares_a_branch_and_the_resumed_checkpoint(small, tmp_path):
    trainer_for(small, tmp_path).train()
    trainer_for(small, tmp_path, save_strategy="no").train(str(tmp_path / "checkpoint-1"))
    trainer_for(small, tmp_path).train()
    resumed = tmp_path / "set-aside-2/checkpoint-1"
    trainer_for(small, tmp_path, save_total_limit=1).train(str(resumed))
    aside = ["set-aside-1/checkpoint-2", "set-aside-2/checkpoint-1"]
    assert places(tmp_path) == ["checkpoint-2", *aside]


def test_a_run_that_saves_no_checkpoint_leaves_the_earlier_ones(small, tmp_path):
    class SavesOnce(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = state.global_step == 1

    trainer_for(small, tmp_path).train()
    trainer = trainer_for(small, tmp_path, save_strategy="no", save_total_limit=1)
    trainer.train()
    assert places(tmp_path) == ["checkpoint-1", "checkpoint-2"]
    trainer = trainer_for(small, tmp_path, save_strategy="no", save_total_limit=2)
    trainer.add_callback(SavesOnce())
    trainer.train()
    assert places(tmp_path) == ["checkpoint-1", "set-aside-1/checkpoint-2"]


def test_a_folder_that_the_script_named_like_a_checkpoint_stays(small, tmp_path):
    load(small).save_pretrained(tmp_path / "checkpoint-7")
    trainer_for(small, tmp_path, save_total_limit=1).train()
    assert places(tmp_path) == ["checkpoint-2", "checkpoint-7"]


def test_a_checkpoint_joins_the_files_that_were_put_there_before_it(small, tmp_path):
    class Early(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            (folder := tmp_path / f"checkpoint-{state.global_step}").mkdir()
            (folder / ("notes.txt" if state.global_step > 1 else "config.json")).write_text("mine")

    trainer = trainer_for(small, tmp_path)
    trainer.add_callback(Early())
    trainer.train()
    assert places(tmp_path) == ["checkpoint-1", "checkpoint-2", "set-aside-1/checkpoint-1"]
    assert (tmp_path / "checkpoint-2/notes.txt").read_text() == "mine"
    resumed = trainer_for(small, tmp_path, max_steps=3).train(str(tmp_path / "checkpoint-2"))
    assert resumed.global_step == 3


def test_a_checkpoint_resumes_after_save_pretrained_into_it(small, tmp_path, capfd):
    tokenizer, folder = hf.AutoTokenizer.from_pretrained(small), tmp_path / "checkpoint-2"
    trainer = trainer_for(small, tmp_path)
    trainer.processing_class = tokenizer
    trainer.train()
    wanted = trainer_for(small, tmp_path / "a", max_steps=3).train(str(folder)).training_loss
    trainer.model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    assert (
        trainer_for(small, tmp_path / "b", max_steps=3).train(str(folder)).training_loss == wanted
    )
    assert "was saved again" in capfd.readouterr().err
    for name in ("model.safetensors", "config.json"):
        whole = (folder / name).read_bytes()
        (folder / name).write_bytes(whole[:-9])
        with pytest.raises(ValueError, match=f"{name} does not match"):
            trainer_for(small, tmp_path / "c", max_steps=3).train(str(folder))
        (folder / name).write_bytes(whole)


def test_weights_that_no_save_would_overwrite_are_never_deleted(small, tmp_path):
    trainer = trainer_for(small, tmp_path, save_strategy="no")
    for name in ("model.safetensors", "pytorch_model.bin", "model.safetensors"):
        (tmp_path / name).write_text("mine")
        trainer.save_model()
    assert [path.read_text() for path in tmp_path.glob("**/pytorch_model.bin")] == ["mine"]


def test_the_checkpoint_that_the_model_came_from_stays_in_place(small, tmp_path):
    trainer_for(small, tmp_path, max_steps=8, save_steps=4).train()
    source = tmp_path / "checkpoint-8"
    before = (source / "model.safetensors").read_bytes()
    trainer_for(source, tmp_path, save_total_limit=1).train()
    assert places(tmp_path) == ["checkpoint-2", "checkpoint-8"]
    assert trainer_for(source, tmp_path, max_steps=3).train(True).global_step == 3
    assert (source / "model.safetensors").read_bytes() == before


def test_a_link_to_a_checkpoint_is_moved_and_never_followed(small, tmp_path):
    trainer_for(small, tmp_path / "other").train()
    (folder := tmp_path / "out").mkdir()
    (folder / "checkpoint-7").symlink_to("../other/checkpoint-2")
    trainer_for(small, folder, save_total_limit=1).train()
    assert checkpoints_in(folder) == [2]
    assert (folder / "set-aside-1/checkpoint-7/optimizer.safetensors").exists()


@pytest.mark.parametrize("starts_there", [False, True])
def test_final_saves_do_not_pile_up_models(small, tmp_path, starts_there):
    shutil.copytree(small, folder := tmp_path / "out")
    for _ in range(3):
        before = (folder / "model.safetensors").read_bytes()
        trainer = trainer_for(folder if starts_there else small, folder, save_strategy="no")
        metrics = trainer.train().metrics
        trainer.save_model()
        trainer.save_state()
        trainer.save_metrics("train", metrics)
        trainer.model.save_pretrained(folder, max_shard_size="1GB")
        hf.AutoTokenizer.from_pretrained(small).save_pretrained(folder)
        with (folder / "model.safetensors").open("r+b") as file:  # so that no two are the same
            file.seek(-4, 2)
            file.write(len(list(folder.iterdir())).to_bytes(4, "little"))
    copies = {path.read_bytes() for path in folder.glob("set-aside-*/model.safetensors")}
    assert copies == {(small / "model.safetensors").read_bytes(), before}
    assert len(list(folder.glob("set-aside-*/model.safetensors"))) == 2


def test_scripts_can_read_and_change_a_checkpoint(small, tmp_path):
    class Slimming(hf.TrainerCallback):
        def on_save(self, args, state, control, model, **_):
            folder = tmp_path / f"checkpoint-{state.global_step}"
            model.save_pretrained(folder)
            (folder / "optimizer.safetensors").unlink()

    trainer = trainer_for(small, tmp_path, logging_steps=1, save_total_limit=1)
    trainer.add_callback(Slimming())
    trainer.train()
    state = hf.TrainerState.load_from_json(tmp_path / "checkpoint-2/trainer_state.json")
    assert [entry["step"] for entry in state.log_history] == [1, 2]
    assert checkpoints_in(tmp_path) == [2]
    assert trainer_for(small, tmp_path, max_steps=3).train(True).global_step == 3


def test_a_script_can_catch_that_there_is_no_checkpoint(small, tmp_path):
    trainer = trainer_for(small, tmp_path)
    for resume in (True, str(tmp_path / "checkpoint-1")):
        with pytest.raises(ValueError, match="resume_from_checkpoint"):
            trainer.train(resume)
    assert trainer.train().global_step == 2


SCRIPT = """
import json, sys, yoke
args = yoke.TrainingArguments(sys.argv[2], max_steps=1, use_cpu=True, **json.loads(sys.argv[3]))
rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
yoke.Trainer(yoke.AutoModel.from_pretrained(sys.argv[1]), args, train_dataset=rows).train()
"""


def run_script(yoke, source, folder, env, **settings):
    command = [sys.executable, "-c", SCRIPT, source, folder, json.dumps(settings)]
    env = yoke.environment(env)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_on_a_full_disk_they_go_only_if_the_script_overwrites(yoke, small, tmp_path, faulty):  # noqa: F811
    trainer_for(small, folder := tmp_path / "out").train()
    env = faulty(FREE_BYTES=int(3.5 * 4 * load(small).num_parameters()))
    assert "let earlier runs' checkpoints go" in run_script(yoke, small, folder, env).stderr
    assert places(folder) == ["checkpoint-1", "checkpoint-2"]
    process = run_script(yoke, small, folder, env, overwrite_output_dir=True)
    assert process.returncode == 0 and "to make room" in process.stderr
    assert not (folder / "set-aside-1").exists()


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_a_checkpoint(yoke, small, tmp_path, faulty):  # noqa: F811
    trainer_for(small, old := tmp_path / "old", max_steps=3).train()
    newest, seen = (old / "checkpoint-3/optimizer.safetensors").read_bytes(), set()
    for change in itertools.count(1):
        folder = shutil.copytree(old, tmp_path / f"killed{change}")
        env = faulty(KILL_AT_CHANGE=change)
        status = run_script(yoke, small, folder, env, save_total_limit=2).returncode
        assert status in (0, -signal.SIGKILL)
        (kept,) = folder.glob("**/checkpoint-3/optimizer.safetensors")
        assert kept.read_bytes() == newest
        seen.add(tuple(checkpoints_in(folder)))
        if status == 0:
            break
        trainer_for(small, folder, save_total_limit=2).train()
        assert places(folder) == ["checkpoint-1", "checkpoint-2"]
    assert seen == {(1, 2, 3), (2, 3), (3,), (), (1,)}
