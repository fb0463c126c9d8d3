"""Rows that come a step at a time, over two processes."""

import json
import sys

import feeding_scripts as scripts
import pytest
import reference
import transformers as hf
import zoo
from jobs import started, variables_for
from pytest import approx
from reference import logged
from support import byte_tokenizer, read_json

import yoke as yk

ROWS = zoo.rows_for("gpt2", "clm", 17, longest=20)
ROWS = [row | {"number": i, "w": 1 + i % 3} for i, row in enumerate(ROWS)]


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return reference.make(tmp_path_factory.mktemp("gpt2"), "gpt2", tokenizer=byte_tokenizer())


@pytest.fixture(scope="module")
def reports(gpt2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    yk.notebook_launcher(scripts.all_ways, (gpt2, ROWS, folder), 2)
    return [read_json(folder / f"process{process}.json") for process in range(2)]


def test_a_stream_that_shuffles_itself_is_read_in_process_0(reports, gpt2, tmp_path):
    """Trainer deals out process 0's batches, so its steps are those of one process."""
    order = [{k: row[k] for k in ("input_ids", "labels")} for row in scripts.Shuffling(ROWS, 0)]
    settings = {"use_cpu": True, "logging_steps": 1, "learning_rate": 1e-3, "max_steps": 3}
    settings |= {"per_device_train_batch_size": 6, "train_sampling_strategy": "sequential"}
    args = hf.TrainingArguments(tmp_path, save_strategy="no", **settings)
    wanted = hf.Trainer(zoo.load(gpt2, "clm"), args, zoo.collate, order)
    wanted.model_accepts_loss_kwargs = False
    wanted.train()
    first, second = (report["stream"] for report in reports)
    assert sorted(first["seen"] + second["seen"]) == list(range(len(ROWS)))
    for found in (first, second):
        assert found["losses"] == approx(logged(wanted.state), rel=2e-5)
        assert found["eval_loss"] == approx(zoo.score(wanted.model, order), rel=2e-5)
        assert found["labels"] == [row["labels"][0] for row in order]


@pytest.mark.parametrize("is_exclusive", [False, True])
def test_dropout_does_not_depend_on_the_processes(reports, gpt2, tmp_path, is_exclusive):
    settings = {"dropout": 0.2} | ({"weight_column": "w"} if is_exclusive else {})
    suffix = ", exclusive" if is_exclusive else ""
    plain, two_calls = (
        scripts.train(gpt2, ROWS, tmp_path, kind, per_device_train_batch_size=6, **settings)[1]
        for kind in (yk.Trainer, scripts.TwoCalls)
    )
    assert two_calls["losses"][0] != approx(plain["losses"][0], rel=1e-4)
    for name, wanted in {"plain": plain, "one call": plain, "two calls": two_calls}.items():
        assert reports[1][name + suffix]["losses"] == approx(wanted["losses"], rel=1e-5), name


def test_a_process_with_no_rows_takes_part_in_a_step_of_ones_own_loss(reports, gpt2, tmp_path):
    _, wanted = scripts.train(gpt2, ROWS, tmp_path, dropout=0.2, global_batch_size=1)
    assert reports[1]["idle"] == {"losses": approx(wanted["losses"], rel=1e-5), "seen": []}


def test_exclusive_shards_have_the_commands_owners(reports, yoke, gpt2):
    path = yoke.folder / "order.jsonl"
    options = {"global_batch_size": 6, "max_steps": 3, "weight_column": "w", "use_cpu": True}
    yoke.plan(gpt2, ROWS, num_processes=2, exclusive_shards=True, dump_order=path, **options)
    draws = [json.loads(line) for line in path.read_text().splitlines()]
    for rank, report in enumerate(reports):
        wanted = [draw["row"] for draw in draws if draw["rank"] == rank]
        assert report["plain, exclusive"]["seen"] == report["one call, exclusive"]["seen"] == wanted


def test_n_gpu_is_a_processs_share_under_a_launcher(emulated_python):
    emulated_python.env["YOKE_EMULATED_GPU_COUNT"] = 4
    script = "import yoke; a = yoke.TrainingArguments(); print('has', a.n_gpu, a.train_batch_size)"
    envs = [env | {"LOCAL_RANK": env["RANK"]} for env in variables_for(2, LOCAL_WORLD_SIZE=2)]
    with started(emulated_python, [[sys.executable, "-c", script]] * 2, envs) as processes:
        for process in processes:
            assert "has 2 16" in process.ends_with(0)


def test_a_second_call_of_train_keeps_a_sharded_optimizers_state(reports, gpt2, tmp_path):
    alone = scripts.trained_twice(gpt2, ROWS, tmp_path, (0, 0))
    assert reports[0]["twice"] == approx(alone, rel=1e-5)


def test_a_search_with_the_scripts_optimizer_is_that_of_one_process(reports, gpt2, tmp_path):
    wanted = scripts.searched(gpt2, ROWS, tmp_path)
    assert len(wanted) == 1 + scripts.USUAL["max_steps"]
    for report in reports:
        assert report["search"] == approx(wanted, rel=2e-5)
