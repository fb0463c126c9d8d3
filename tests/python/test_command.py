"""The command line's contract: options, exit statuses, streams and signals."""

import dataclasses
import json
import os
import pty
import re
import shutil
import subprocess
import termios

import pytest
from support import ROOT, random_rows, read_json, write_jsonl
from transformers import TrainingArguments

ROWS = random_rows(8, longest=12)


@pytest.fixture
def options(yoke, tiny):
    return {"model_name_or_path": tiny, "train_file": yoke.file_for(ROWS), "output_dir": "out"}


def test_every_spelling_of_the_options(yoke, tiny, options, tmp_path):
    wanted = yoke.train(tiny, ROWS, max_steps=2, weight_decay=0.5, use_cpu=True).weight_bytes()
    flags = ["--max-steps", "2", "--weight_decay=0.5", "--no_cuda", "--bf16", "false"]
    yoke("train", *flags, **options)
    assert (tmp_path / "out/model.safetensors").read_bytes() == wanted

    in_file = {key: str(value) for key, value in options.items()} | {"output_dir": "other"}
    in_file |= {"max_steps": 9, "weight_decay": 0.5, "use_cpu": True, "report_to": []}
    (tmp_path / "run.json").write_text(json.dumps(in_file))
    yoke("train", "run.json", "--max_steps", "2")
    assert (tmp_path / "other/model.safetensors").read_bytes() == wanted


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lerning_rate 1", "did you mean --learning_rate?"),
        ("--epochs 1", "did you mean --num_train_epochs?"),
        ("--learning_rate fast", "--learning_rate"),
        ("--learning_rate nan", "--learning_rate"),
        ("--per_device_train_batch_size 0", "--per_device_train_batch_size"),
        ("--max_steps --fp32", "--max_steps needs a value"),
        ("--push_to_hub", "--push_to_hub can only be false"),
        ("--fsdp all_shard", "--fsdp cannot have 'all_shard'"),
        ("--log_level loud", "--log_level cannot be 'loud'"),
        ("--eos_token a", "--eos_token is not supported"),
        ("--save_steps 1.5", "a whole number"),
        ("--load_best_model_at_end", "add --eval_strategy"),
        ("--early_stopping_patience 2", "add --eval_strategy"),
        ("--load_best_model_at_end --eval_strategy epoch --save_strategy no", "needs checkpoints"),
        ("--metric_for_best_model f1", "evaluation gives loss, perplexity"),
        ("--resume_from_checkpoint", "out has no checkpoint"),
        ("--resume_from_checkpoint absent", "there is no folder absent"),
        ("--dataloader_drop_last --global_batch_size 9", "leaves nothing of 8 rows"),
        ("--lr_scheduler_type cosine_with_min_lr", "one of min_lr and min_lr_rate"),
        ("--lr_scheduler_type warmup_stable_decay", "num_decay_steps"),
        ('--lr_scheduler_kwargs {"power":2}', "linear takes no settings"),
        ("--lr_scheduler_kwargs power=2", "must be a JSON object"),
        ("--optim lion_8bit", "this release has adamw"),
        ("--optim_args momentum=0.9", "only to --optim sgd"),
        ("--optim sgd --optim_args nesterov=true", "needs momentum"),
        ("--optim sgd --optim_args momentum", "as in momentum=0.9"),
        ("--report_to comet_ml", "tensorboard, mlflow and wandb"),
        ("--report_to mlflow", "MLFLOW_TRACKING_URI"),
        ("--dump_order order.jsonl", "does not apply to train"),
        ("--prompt a", "--prompt does not apply to train"),
        ("--bf16", "only one of --fp32, --bf16 and --fp16"),
        ("--block_size 81", "the model takes at most 80"),
        ("--block_size 5", "more than --block_size"),
        ("--warmup_steps 2 --warmup_ratio 0.1", "only one of"),
        ("--do_train false", "use yoke eval"),
        ("--do_eval --validation_split_percentage 99", "too few rows"),
        ("--validation_file absent.txt", "cannot open absent.txt"),
        ("--tokenizer_name ./absent", "there is no folder ./absent"),
        ("stray", "unexpected argument 'stray'"),
    ],
)
def test_wrong_usage(yoke, options, tmp_path, flags, words):
    assert words in yoke.error("train", *flags.split(), **options)
    assert not (tmp_path / "out/config.json").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--eval_steps 1",
        "--logging_steps 1 --logging_strategy epoch",
        "--max_eval_samples 1",
        "--save_steps 1 --save_strategy epoch",
        "--early_stopping_threshold 1",
        "--metric_for_best_model loss",
        "--greater_is_better",
        "--logging_dir logs",
        "--optim sgd --adam_beta1 0.5",
        "--keep_linebreaks false",
        "--validation_split_percentage 5 --validation_file rows1.jsonl",
    ],
)
def test_an_option_with_nothing_to_act_on_gets_a_warning(yoke, options, flags):
    assert re.search("warning: .* no effect", yoke("train", *flags.split(), **options).stderr)


def test_missing_options_and_commands(yoke, tiny):
    assert "--model_name_or_path is missing" in yoke.error("train")
    assert "--train_file is missing" in yoke.error("train", model_name_or_path=tiny)
    assert "--validation_file is missing" in yoke.error("eval", model_name_or_path=tiny)
    assert "--prompt is missing" in yoke.error("generate", model_name_or_path=tiny)
    assert "this release has train, eval" in yoke.error("fit")
    assert "--learning_rate number" in yoke("train", "--help").stdout
    assert re.fullmatch(r"yoke \d+\.\d+\.\d+\n", yoke("--version").stdout)


def test_every_field_of_training_arguments_is_known(yoke):
    defaults = dict(re.findall(r"--(\w+) .*\(default (.*)\)", yoke("train", "--help").stdout))
    page = (ROOT / "docs/options.md").read_text()
    for field in dataclasses.fields(TrainingArguments):
        if field.init:
            assert re.search(rf"`(--)?{field.name}`", page), field.name
            assert "unknown option" not in yoke.error("train", f"--{field.name}=?"), field.name
        if field.name in defaults and type(field.default) in (int, float):
            assert float(defaults[field.name]) == field.default, field.name


def test_the_options_page_is_current(build_dir):
    page = subprocess.check_output([build_dir / "tools/options_page"], text=True)
    assert page == (ROOT / "docs/options.md").read_text(), "run make docs"


def test_a_model_is_not_overwritten_unasked(yoke, options, tmp_path):
    options |= {"save_strategy": "no"}
    yoke("train", do_eval=True, max_steps=1, **options)
    first = (tmp_path / "out/model.safetensors").read_bytes()
    assert "--overwrite_output_dir" in yoke.error("train", **options)
    assert (tmp_path / "out/model.safetensors").read_bytes() == first

    yoke("train", overwrite_output_dir=True, **options)
    assert (tmp_path / "out/model.safetensors").read_bytes() != first
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("config.json", "generation_config.json", "model.safetensors", "tokenizer.json"),
        *("tokenizer_config.json", "trainer_state.json", "train_results.json", "yoke_run.json"),
        ".yoke-files.json",
    }


def test_an_unwritable_folder_fails_before_training(yoke, options):
    process = yoke("train", status=2, **options | {"output_dir": options["train_file"] / "out"})
    assert "device" not in process.stderr and "choose another --output_dir" in process.stderr


def test_a_diverging_run_fails_and_saves_nothing(yoke, options, tmp_path):
    error = yoke.error(
        "train", status=1, learning_rate=1e6, weight_decay=1e6, max_steps=9, **options
    )
    assert "lower --learning_rate" in error and "transformer." in error
    assert not any((tmp_path / "out").iterdir())


def test_results_that_cannot_be_printed_are_a_failure(yoke):
    with open("/dev/full", "w") as full:
        process = subprocess.run(
            yoke.command("env"), stdout=full, stderr=subprocess.PIPE, check=False
        )
    assert process.returncode == 1 and b"cannot write the results" in process.stderr


def on_a_terminal(command, folder, columns=140):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:
                shown += screen.read(4096)
    return shown.decode()


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(yoke, options, tmp_path):
    figures = r"1/3  loss \d\.\d+  [\d,]+ tokens/s  [cg]pu.* \d+% of peak  \d:\d\d left"
    options |= {"overwrite_output_dir": True}
    plain = yoke("train", **options).stderr
    assert re.match(r"columns .*\nloss .*\ndevice +\w+.*\nprecision +fp32\n", plain)
    assert re.search(rf"^train +33%  {figures}$", plain, re.MULTILINE) and "\033" not in plain

    shown = on_a_terminal(yoke.command("train", **options), tmp_path)
    assert re.search(rf"\r\033\[Ktrain \[#+-+\] +33%  {figures}", shown)
    narrow = on_a_terminal(yoke.command("train", **options), tmp_path, columns=80)
    assert re.search(r"\033\[K[^\r\n]{20,40} tok/s [^\r\n]{10,30} peak +\d:\d\d left", narrow)
    assert re.search(
        r"time +0:\d\d: data \d+%, compute \d+%, communication 0%, evaluation 0%, sav", plain
    )
    assert "\033" not in on_a_terminal(
        yoke.command("train", disable_tqdm=True, **options), tmp_path
    )


def as_seen(shown):
    """The lines that a terminal is left with."""
    return [line.rpartition("\r\033[K")[2] for line in shown.split("\r\n")]


def test_no_bar_is_left_on_the_terminal(yoke, options, tmp_path):
    options |= {"test_file": options["train_file"], "do_eval": True}
    lines = as_seen(on_a_terminal(yoke.command("train", **options), tmp_path))
    assert "saved      out" in lines and lines[-1] == ""
    assert not any(re.search(r"\[[#-]+\]", line) for line in lines)


def test_a_path_cannot_steer_the_terminal(yoke, options, tmp_path):
    name = "\033[2J\x9b2J\x7f\né"
    (tmp_path / name).symlink_to(options["model_name_or_path"])
    options |= {"model_name_or_path": name, "output_dir": f"out{name}"}
    shown = yoke("train", report_to="tensorboard", **options).stderr
    assert "saved      out?[2J?2J? é\n" in shown
    shown += yoke.error(name) + yoke.error("train", name)
    assert not re.search("[\033\x9b\x7f]", shown)


def test_a_tilde_is_the_home_folder(yoke, tiny, tmp_path):
    home = tmp_path / "home"
    shutil.copytree(tiny, home / "model")
    write_jsonl(home / "rows.jsonl", ROWS)
    (home / "chat.jinja").write_text("{{ messages }}")
    paths = dict.fromkeys(("model_name_or_path", "config_name", "tokenizer_name"), "~/model")
    paths |= {"train_file": ["~/rows.jsonl", "~/rows.jsonl"], "validation_file": "~/rows.jsonl"}
    paths |= {"chat_template_path": "~/chat.jinja", "output_dir": "~/out", "logging_dir": "~/logs"}
    paths |= {"dump_order": "~/order.jsonl", "report_to": "tensorboard", "run_name": "~/name"}
    (tmp_path / "run.json").write_text(json.dumps(paths | {"max_steps": 1}))
    yoke("plan", "run.json", env={"HOME": home})
    yoke("train", "run.json", env={"HOME": home})
    yoke("train", "run.json", resume_from_checkpoint="~/out/checkpoint-1", env={"HOME": home})
    assert {"order.jsonl", "logs", "out"} < {path.name for path in home.iterdir()}
    assert read_json(home / "out/yoke_run.json")["run_name"] == "~/name"
    assert not (tmp_path / "~").exists()


def test_its_position_says_whether_a_json_file_is_data(yoke, tiny, tmp_path):
    (tmp_path / "a.json").write_text('{"text": "a"}')
    (tmp_path / "b.json").write_text('{"text": "b", "seed": 1, "task": "clm"}')
    (tmp_path / "run.json").write_text('{"max_train_samples": 1}')
    options = {"model_name_or_path": tiny, "line_by_line": True}
    data = ["--train_file", "a.json", "b.json"]
    assert len(yoke("tokenize", *data, **options).stdout.splitlines()) == 2
    assert len(yoke("tokenize", "run.json", *data, **options).stdout.splitlines()) == 1
    after_a_flag = yoke("tokenize", *data, "--overwrite_cache", "run.json", **options)
    assert len(after_a_flag.stdout.splitlines()) == 1
