"""A run replaces and deletes only what yoke wrote, and never one of its own inputs."""

import ctypes
import json
import os
import shutil
import subprocess

import pytest
from support import checkpoints_in, random_rows, read_json, write_jsonl

import yoke as yk

ROWS = random_rows(4, longest=12, masked=True)
OLDER_TOKENIZER = ("vocab.json", "merges.txt", "special_tokens_map.json", "added_tokens.json")


@pytest.fixture
def options(yoke, tiny, tmp_path):
    files = {"train_file": yoke.file_for(ROWS), "output_dir": tmp_path / "out"}
    return files | {"model_name_or_path": tiny, "max_steps": 2, "use_cpu": True}


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")
    return {name: f"my {name}".encode() for name in names}


def test_a_users_files_outlast_runs_in_their_folder(yoke, options, tmp_path):
    mine = plant(tmp_path, *OLDER_TOKENIZER, "predictions.jsonl", "report.html", "runs/notes")
    mine |= plant(tmp_path, "a.json.1-2.tmp", "model-notes.safetensors")
    options |= {"output_dir": ".", "report_to": "tensorboard"}
    yoke("train", **options)
    yoke("train", overwrite_output_dir=True, seed=1, **options)
    assert mine.items() <= contents(tmp_path).items()
    listed = read_json(tmp_path / ".yoke-files.json")
    assert listed["format_version"] == 1
    assert set(listed["xxh128"]) == {
        *("config.json", "generation_config.json", "model.safetensors", "tokenizer.json"),
        *("tokenizer_config.json", "trainer_state.json", "train_results.json", "yoke_run.json"),
    }


def test_a_file_in_the_way_is_refused_before_training(yoke, options):
    folder = options["output_dir"]
    options |= {"test_file": options["train_file"]}
    names = ["config.json", "generation_config.json", "tokenizer.json", "chat_template.jinja"]
    names += ["additional_chat_templates/a.jinja", "trainer_state.json", "eval_results.json"]
    for name in [*names, "predictions.jsonl"]:
        mine = plant(folder, name)
        process = yoke("train", status=2, **options)
        assert f"{name} is in the way" in process.stderr and "training " not in process.stderr
        assert contents(folder) == mine
        shutil.rmtree(folder)

    plant(folder, "config.json", "chat_template.jinja")
    yoke("train", overwrite_output_dir=True, **options)
    assert read_json(folder / "config.json")["model_type"] == "gpt2"
    assert yk.AutoTokenizer.from_pretrained(folder).chat_template is None
    assert (folder / "set-aside-1/chat_template.jinja").read_text() == "my chat_template.jinja"


def test_a_file_that_took_the_place_of_yokes_is_the_users(yoke, options):
    folder = options["output_dir"]
    scoring = {"model_name_or_path": folder, "validation_file": options["train_file"]}
    yoke("train", test_file=options["train_file"], **options)
    for _ in range(2):
        yoke("eval", output_dir=folder, **scoring)
    mine = plant(folder, "predictions.jsonl", "eval_results.json")
    assert "has changed since" in yoke.error("eval", output_dir=folder, **scoring)
    assert "has changed since" in yoke.error("train", **options)
    yoke("train", overwrite_output_dir=True, seed=1, **options)
    assert mine.items() <= contents(folder).items()


def test_pruning_leaves_what_a_user_put_in_a_checkpoint(yoke, options):
    folder = options["output_dir"]
    options |= {"save_steps": 1, "max_steps": 3}
    yoke("train", **options)
    mine = plant(folder, "checkpoint-1/notes.txt", "checkpoint-2/config.json")
    plant(folder, "checkpoint-4/mine")
    longer = {"max_steps": 4, "resume_from_checkpoint": True, "save_total_limit": 1}
    yoke("train", **options | longer)
    found = contents(folder)
    old = {name: data for name, data in found.items() if name.startswith("checkpoint-")}
    assert {name: data for name, data in old.items() if "-4/" not in name} == mine
    assert found["set-aside-1/checkpoint-4/mine"] and found["checkpoint-4/model.safetensors"]


def test_no_input_is_destroyed(yoke, tiny, options, tmp_path):
    folder, rows = shutil.copytree(tiny, tmp_path / "out"), options["train_file"]
    (tmp_path / "link").symlink_to(folder)
    shutil.copytree(folder, tmp_path / "hard", copy_function=os.link)
    shutil.copytree(folder, tmp_path / "soft", copy_function=os.symlink)
    write_jsonl(folder / "predictions.jsonl", ROWS)
    (folder / "train_results.json").write_text("{}")
    before = contents(folder)
    cases = [{"model_name_or_path": name} for name in ("./out/../out/", "link", "hard", "soft")]
    cases += [{"tokenizer_name": "out"}, {"config_name": "out/config.json"}]
    cases += [{"test_file": "link/predictions.jsonl"}]
    cases += [{"train_file": "out/*.jsonl", "test_file": rows}]
    for overwrites in (False, True):
        options |= {"overwrite_output_dir": overwrites}
        for case in cases:
            assert "an input of this run" in yoke.error("train", **options | case), case
        assert "(the options file)" in yoke.error("train", "out/train_results.json", **options)
    assert contents(folder) == before


def test_an_earlier_runs_predictions_are_kept_as_input_and_dropped_as_stale(yoke, options):
    folder = options["output_dir"]
    yoke("train", test_file=options["train_file"], do_eval=True, **options)
    options |= {"overwrite_output_dir": True, "seed": 1}
    as_data = {"train_file": folder / "predictions.jsonl", "file_format": "text", "block_size": 8}
    assert "(--train_file)" in yoke.error("train", **options | as_data)
    yoke("train", **options)
    assert not {"predictions.jsonl", "eval_results.json"} & set(contents(folder))


def test_a_template_in_the_output_folder_stays_the_users(yoke, options):
    folder = options["output_dir"]
    mine = plant(folder, "chat_template.jinja")
    for overwrites in (False, False, True):
        template = {"chat_template_path": folder / "chat_template.jinja"}
        yoke("train", overwrite_output_dir=overwrites, **options | template)
    assert mine.items() <= contents(folder).items()
    assert "chat_template.jinja" not in read_json(folder / ".yoke-files.json")["xxh128"]


def test_the_hubs_cache_is_never_saved_into(yoke, tiny, options, tmp_path):
    snapshot = shutil.copytree(tiny, tmp_path / f"hub/models--a--b/snapshots/{'0' * 40}")
    options["output_dir"].symlink_to(snapshot)
    assert "Hub's cache" in yoke.error("train", overwrite_output_dir=True, **options)
    with pytest.raises(ValueError, match="Hub's cache"):
        yk.AutoModel.from_pretrained(tiny).save_pretrained(snapshot)
    assert contents(snapshot) == contents(tiny)


def test_merging_destroys_neither_the_adapter_nor_its_base(yoke, tiny, options, tmp_path):
    base, adapter = shutil.copytree(tiny, tmp_path / "base"), options["output_dir"]
    yoke("train", use_peft=True, save_strategy="no", **options | {"model_name_or_path": base})
    before = contents(adapter)
    for folder in (base, adapter):
        error = yoke.error(
            "merge", model_name_or_path=adapter, output_dir=folder, overwrite_output_dir=True
        )
        assert "an input of this run" in error
    assert (contents(base), contents(adapter)) == (contents(tiny), before)

    yk.AutoModelForCausalLM.from_pretrained(adapter).merge_and_unload().save_pretrained(adapter)
    del before[".yoke-files.json"]
    assert before.items() < contents(adapter).items() and (adapter / "model.safetensors").exists()


def test_dump_order_replaces_only_its_own_file(yoke, options, tmp_path):
    mine, rows = plant(tmp_path, "mine.jsonl"), options["train_file"].read_bytes()
    for _ in range(2):
        yoke("plan", dump_order="order.jsonl", **options)
        options["max_steps"] += 1
    assert len((tmp_path / "order.jsonl").read_text().splitlines()) == 3 * len(ROWS)
    assert "not a file that yoke wrote" in yoke.error("plan", dump_order="mine.jsonl", **options)
    options |= {"overwrite_output_dir": True}
    for path in (options["train_file"], options["model_name_or_path"] / "config.json"):
        assert "an input of this run" in yoke.error("plan", dump_order=path, **options)
    assert mine.items() <= contents(tmp_path).items() and options["train_file"].read_bytes() == rows


def test_a_finished_folder_with_no_list_goes_on(yoke, options):
    folder = options["output_dir"]
    yoke("train", test_file=options["train_file"], **options)
    (folder / ".yoke-files.json").unlink()
    before = contents(folder)
    yoke("train", resume_from_checkpoint=True, **options | {"max_steps": 3})
    assert read_json(folder / "trainer_state.json")["global_step"] == 3
    for name in ("model.safetensors", "predictions.jsonl"):
        assert (folder / "set-aside-1" / name).read_bytes() == before[name]
    assert not (folder / "predictions.jsonl").exists()
    assert "in the way" not in yoke("train", **options | {"max_steps": 3}).stderr


def test_a_list_or_a_journal_that_cannot_be_trusted_is_refused(yoke, options, tmp_path):
    folder, mine = options["output_dir"], plant(tmp_path, "mine", "out/.yoke-staging-a/x")
    journal = {"format_version": 1, "staging": ".yoke-staging-a", "replaces": True}
    journal |= {"files": {"x": "0"}, "stale": {"../mine": True}}
    (folder / ".yoke-journal.json").write_text(json.dumps(journal))
    assert "is damaged" in yoke.error("train", **options)
    assert mine.items() <= contents(tmp_path).items()
    (folder / ".yoke-journal.json").unlink()
    (folder / ".yoke-files.json").write_text('{"format_version": 2}')
    assert "update yoke" in yoke.error("train", **options)


def test_save_pretrained_deletes_only_its_own_outdated_files(tiny, tmp_path):
    mine = plant(tmp_path, *OLDER_TOKENIZER, "pytorch_model.bin", "adapter_model.safetensors")
    plant(tmp_path, "config.json")
    model = yk.AutoModel.from_pretrained(tiny)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    model.save_pretrained(tmp_path)
    yk.AutoTokenizer.from_pretrained(tiny).save_pretrained(tmp_path)
    found = contents(tmp_path)
    assert mine.items() <= found.items()
    assert found.keys() - mine.keys() == {".yoke-files.json", *contents(tiny)}


def python_trainer(source, folder, **changes):
    args = yk.TrainingArguments(folder, **{"max_steps": 2, "use_cpu": True} | changes)
    return yk.Trainer(yk.AutoModel.from_pretrained(source), args, train_dataset=ROWS)


def test_pythons_trainer_replaces_a_users_file_only_if_asked(tiny, tmp_path):
    mine = plant(tmp_path, "config.json", "train_results.json")
    trainer = python_trainer(tiny, tmp_path)
    metrics = trainer.train().metrics
    for _ in range(2):
        trainer.save_model()
        trainer.save_metrics("train", metrics)
    aside = {path.name: path.read_bytes() for path in tmp_path.glob("set-aside-*/*")}
    assert aside == mine and read_json(tmp_path / "config.json")["model_type"] == "gpt2"


def test_python_never_deletes_the_checkpoint_that_its_model_came_from(tiny, tmp_path):
    python_trainer(tiny, tmp_path).train()
    source = tmp_path / "checkpoint-2"
    python_trainer(source, tmp_path, max_steps=3, overwrite_output_dir=True).train()
    assert checkpoints_in(tmp_path) == [2, 3]
    python_trainer(source, tmp_path, max_steps=5, save_steps=1, save_total_limit=1).train(True)
    assert checkpoints_in(tmp_path) == [2, 5]


def test_a_report_replaces_only_its_own_page(yoke, options):
    folder = options["output_dir"]
    yoke("train", **options)
    ours, theirs = os.openpty()
    with open(ours), open(theirs) as terminal:
        command = yoke.command("report", folder)
        for _ in range(2):
            subprocess.run(command, stdout=terminal, check=True)
        assert "Training report" in (folder / "report.html").read_text()
        mine = plant(folder, "report.html")
        assert subprocess.run(command, stdout=terminal, check=False).returncode == 2
    assert mine.items() <= contents(folder).items()


def test_the_c_api_spares_the_models_source_and_a_users_file(build_dir, tiny, tmp_path):
    library = ctypes.CDLL(build_dir / "libyoke.so")
    library.yoke_error_last.restype = ctypes.c_char_p
    source, mine = shutil.copytree(tiny, tmp_path / "source"), plant(tmp_path, "out/config.json")
    model, trainer = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.yoke_model_load(ctypes.byref(model), bytes(source), None, None) == 0
    assert library.yoke_trainer_new(ctypes.byref(trainer), model, None) == 0
    assert library.yoke_trainer_save_model(trainer, bytes(source)) < 0
    assert b"an input of this run (the model)" in library.yoke_error_last()
    assert library.yoke_trainer_save_model(trainer, bytes(tmp_path / "out")) == 0
    library.yoke_trainer_free(trainer)
    library.yoke_model_free(model)
    assert contents(source) == contents(tiny)
    assert (tmp_path / "out/set-aside-1/config.json").read_bytes() == mine["out/config.json"]
