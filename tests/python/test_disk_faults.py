"""Saving on a disk that is full or limited, under a kill, and for a very long run."""

import itertools
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import zoo
from support import ROOT, Run, checkpoints_in, make_tiny_model, random_rows, read_json

import yoke as yk

ROWS = random_rows(4, longest=12, masked=True)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """Gives the environment for the faults that tests/faults/file_system.c lists."""
    library = tmp_path_factory.mktemp("faults") / "file_system.so"
    source = ROOT / "tests/faults/file_system.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return lambda **faults: faults | {"LD_PRELOAD": library}


@pytest.fixture(scope="module")
def smallest(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("smallest"), n_embd=4, n_head=1, n_layer=1)


@pytest.fixture
def options(yoke, tiny, tmp_path):
    files = {"train_file": yoke.file_for(ROWS), "output_dir": tmp_path / "out"}
    return files | {"model_name_or_path": tiny, "max_steps": 4, "save_steps": 1, "use_cpu": True}


def train(yoke, options, **changes):
    options = options | changes
    return Run(options["output_dir"], yoke("train", **options))


def test_a_bucket_serves_as_the_output_folder(yoke, options, faulty, tmp_path):
    wanted = train(yoke, options, output_dir=tmp_path / "wanted").weight_bytes()
    options |= {"env": faulty(LIKE_A_BUCKET=1), "save_total_limit": 2}
    third = options["output_dir"] / "checkpoint-3"
    for changes in ({}, {"overwrite_output_dir": True}, {"resume_from_checkpoint": third}):
        run = train(yoke, options | changes)
        assert run.weight_bytes() == wanted and run.checkpoints() == [3, 4]
    assert checkpoints_in(run.folder / "set-aside-1") == [4]

    script = "import sys, yoke; yoke.AutoModel.from_pretrained(sys.argv[1]).save_pretrained('py')"
    env = yoke.environment(options["env"])
    subprocess.run([sys.executable, "-c", script, run.folder], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "py/model.safetensors").read_bytes() == wanted


def test_too_little_disk_is_found_before_the_first_step(yoke, tiny, options, faulty):
    model = (tiny / "model.safetensors").stat().st_size  # a checkpoint is three times that
    for changes, needed in [
        ({}, 13),
        ({"save_total_limit": 1}, 6),
        ({"save_only_model": True, "save_dtype": "bfloat16"}, 2.5),
        ({"save_strategy": "no", "save_steps": None}, 1),
    ]:
        short = faulty(FREE_BYTES=int(0.95 * needed * model))
        process = yoke("train", status=1, env=short, **options | changes)
        assert "free, and the run needs" in process.stderr and "training " not in process.stderr
        enough = train(yoke, options | changes, env=faulty(FREE_BYTES=int(needed * model)))
        assert "warning" not in enough.stderr
        shutil.rmtree(enough.folder)

    process = subprocess.run(
        yoke.command("train", **options),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (model, model)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 1 and "ulimit -f" in process.stderr
    assert "training " not in process.stderr


@pytest.mark.parametrize("ranks", [{}, {"num_processes": 2, "zero_stage": 3}], ids=["one", "zero3"])
@pytest.mark.parametrize("name", ["model", "optimizer"])
def test_a_failed_checkpoint_costs_nothing_else(yoke, options, faulty, tmp_path, ranks, name):
    options |= ranks
    unbroken = train(yoke, options, output_dir=tmp_path / "unbroken")
    first = shutil.copytree(unbroken.folder / "checkpoint-1", tmp_path / "out/checkpoint-1")
    full = faulty(NO_ROOM_FOR=f"*/.checkpoint-*/{name}.safetensors*")
    run = train(yoke, options, save_total_limit=1, env=full)
    assert run.stderr.count("was not saved: cannot write") == 3
    assert run.weight_bytes() == unbroken.weight_bytes()
    assert list(run.folder.glob("*checkpoint*")) == [first]
    assert "after step 1" in train(yoke, options).stderr


def test_a_checkpoint_never_takes_the_final_models_room(yoke, tiny, faulty):
    model = (tiny / "model.safetensors").stat().st_size
    script = """if True:
        import os, sys, yoke
        class Fills(yoke.TrainerCallback):
            def on_step_end(self, *_, **__):
                os.environ["FREE_BYTES"] = sys.argv[2]
            def on_save(self, *_, **__):
                sys.exit("there is no checkpoint to announce")
        args = yoke.TrainingArguments("out", max_steps=1, use_cpu=True)
        model = yoke.AutoModel.from_pretrained(sys.argv[1])
        rows = [{"input_ids": [1, 2], "labels": [1, 2]}]
        trainer = yoke.Trainer(model, args, train_dataset=rows, callbacks=[Fills()])
        trainer.train()
        trainer.save_model()
    """
    command = [sys.executable, "-c", script, tiny, str(int(3.5 * model))]
    said = subprocess.check_output(
        command, cwd=yoke.folder, env=yoke.environment(faulty()), stderr=subprocess.STDOUT
    )
    assert b"no room for both" in said and not checkpoints_in(yoke.folder / "out")
    assert (yoke.folder / "out/model.safetensors").exists()


def test_an_interrupted_run_fails_if_its_checkpoint_does(yoke, options, faulty):
    options |= {"max_steps": 10**6, "save_steps": 10**6, "logging_steps": 1}
    with yoke.start("train", env=faulty(NO_ROOM_FOR="*/.checkpoint-*"), **options) as process:
        assert any(line.startswith("step ") for line in process.stderr)
        process.terminate()
        assert "make room, and resume" in process.stderr.read()
    assert process.returncode == 1


def visible_files(folder):
    """Without those that have the time in them."""
    files = [path for path in folder.glob("[!.]*") if path.is_file()]
    timed = ("trainer_state.json", "train_results.json", "yoke_run.json", "predictions.jsonl")
    return {path.name: path.read_bytes() for path in files if path.name not in timed}


def test_a_kill_while_overwriting_leaves_the_old_model_or_the_new(yoke, faulty, tmp_path):
    bert = zoo.make(tmp_path / "bert", "bert", tokenizer=zoo.word_tokenizer())
    options = {"model_name_or_path": bert, "max_steps": 1, "use_cpu": True}
    rows = [{"input_ids": [5, 6 + i], "label": f"old{i % 2}"} for i in range(4)]
    old = train(
        yoke,
        options | {"train_file": yoke.file_for(rows), "test_file": yoke.file_for(rows)},
        output_dir=tmp_path / "old",
        max_shard_size="30KB",
    ).folder
    rows = [row | {"label": f"new{i % 3}"} for i, row in enumerate(rows)]
    options |= {"train_file": yoke.file_for(rows), "overwrite_output_dir": True}
    new = train(yoke, options, output_dir=tmp_path / "new").folder
    wholes, seen = [visible_files(old), visible_files(new)], set()
    weights = [(f / "checkpoint-1/optimizer.safetensors").read_bytes() for f in (old, new)]

    for change in itertools.count(1):
        folder = shutil.copytree(old, tmp_path / f"killed{change}")
        how = {"status": (0, -signal.SIGKILL), "env": faulty(KILL_AT_CHANGE=change)}
        if yoke("train", output_dir=folder, **how | options).returncode == 0:
            break
        assert (folder / "checkpoint-1/optimizer.safetensors").read_bytes() in weights
        is_loadable = (folder / "config.json").exists()
        assert not is_loadable or visible_files(folder) in wholes
        yk.AutoConfig.from_pretrained(folder)  # which finishes the save
        is_new = wholes.index(visible_files(folder))
        assert (folder / "predictions.jsonl").exists() != is_new
        seen.add((is_loadable, is_new))
    assert seen == {(True, 0), (False, 1), (True, 1)}


def bytes_written_to_files(yoke, screen, **options):
    counting = ["sh", "-c", '"$@" >"$0" 2>&1 && grep wchar /proc/$$/io', screen]
    written = subprocess.check_output([*counting, *yoke.command("train", **options)]).split()[1]
    return int(written) - screen.stat().st_size


@pytest.mark.parametrize("steps", [500, 5000])
def test_writes_grow_linearly_with_the_logged_steps(yoke, smallest, options, tmp_path, steps):
    """The log has timings, whose lengths vary, so no sizes are compared between runs."""
    options |= {"model_name_or_path": smallest, "logging_steps": 1, "save_steps": 100}
    written = bytes_written_to_files(yoke, tmp_path / "screen", **options | {"max_steps": steps})
    folder = options["output_dir"]
    assert len(read_json(folder / "trainer_state.json")["log_history"]) == steps + 1
    files = {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}
    kept = b"".join(path.read_bytes() for path in files.values())
    # The final state, the last checkpoint, the shared log, and one earlier checkpoint.
    assert 2 * steps < kept.count(b'"grad_norm"') <= 4 * steps
    assert written < 1.01 * len(kept)


def test_a_checkpoint_resumes_with_a_long_log(yoke, smallest, options, tmp_path):
    options |= {"model_name_or_path": smallest, "logging_steps": 1}
    options |= {"max_steps": 500, "save_steps": 100}
    unbroken = train(yoke, options)
    history = unbroken.history()
    assert (
        len(read_json(unbroken.folder / "checkpoint-300/trainer_state.json")["log_history"]) < 300
    )
    assert "<td>300 of 500" in yoke("report", unbroken.folder / "checkpoint-300").stdout

    for step in (400, 500):  # the newest while the run went on, and its last
        name = f"checkpoint-{step}"
        alone = shutil.copytree(unbroken.folder / name, tmp_path / f"only{step}" / name).parent
        assert train(yoke, options, output_dir=alone).history() == history

    alone = shutil.copytree(unbroken.folder / "checkpoint-300", tmp_path / "part/checkpoint-300")
    run = train(yoke, options, output_dir=alone.parent)
    assert "only the last 100 entries" in run.stderr and run.history() == history[200:]

    for step in (300, 200):  # the second needs the log that the first has written anew
        run = train(yoke, options, resume_from_checkpoint=unbroken.folder / f"checkpoint-{step}")
        assert run.history() == history and "warning" not in run.stderr

    args = yk.TrainingArguments(
        tmp_path / "python", max_steps=301, logging_steps=1, save_strategy="no", use_cpu=True
    )
    trainer = yk.Trainer(yk.AutoModel.from_pretrained(smallest), args, train_dataset=ROWS)
    trainer.train(unbroken.folder / "checkpoint-300")
    assert [entry["step"] for entry in trainer.state.log_history] == [*range(1, 302), 301]
