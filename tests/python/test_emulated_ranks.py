"""Several emulated GPUs, joined by an emulated NCCL, under AddressSanitizer."""

import json
import re
import sys
from pathlib import Path

import nvidia
import pytest
import zoo
from jobs import WAYS, assert_same, started, tensors_in, variables_for
from pytest import approx
from support import Run, random_rows, read_json

OPTIONS = {"global_batch_size": 3, "max_steps": 2, "learning_rate": 1e-3, "dropout": 0.1}
OPTIONS |= {"micro_batch_tokens": 16, "ddp_timeout": 60}  # so that a deadlock ends
ROWS = random_rows(6, longest=14)
TWO = {"YOKE_EMULATED_GPU_COUNT": 2}
T4S = TWO | {"YOKE_EMULATED_GPU": "t4"}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return zoo.make(tmp_path_factory.mktemp("small"), "qwen2", num_hidden_layers=3)


@pytest.fixture
def options(yoke, small, tmp_path):
    files = {"train_file": yoke.file_for(ROWS), "output_dir": tmp_path / "job"}
    return OPTIONS | files | {"model_name_or_path": small, "logging_steps": 1}


@pytest.mark.parametrize(
    "way", [{}, *list(WAYS.values())[1:], {"zero_stage": 3, "optim": "adafactor"}], ids=str
)
def test_every_gpu_is_used_with_no_launcher(yoke, emulated, small, way):
    shared = OPTIONS | way | {"validation_file": yoke.file_for(ROWS[:3]), "save_steps": 1}
    run = emulated.train(small, ROWS, env=TWO, **shared)
    assert re.search("cuda:0, .* for rank 0\n.*cuda:1, .* for rank 1", run.stderr)
    assert ("layers split" if "device_map" in way else "by NCCL") in run.stderr
    assert way or "(ZeRO stage 0), since it is the fastest, and fits" in run.stderr
    assert_same(run, yoke.train(small, ROWS, use_cpu=True, **shared))


@pytest.mark.parametrize("way", ["zero1", "zero3"])
def test_two_t4s(yoke, emulated, small, way):
    run = emulated.train(small, ROWS, env=T4S, fp32=None, **OPTIONS | WAYS[way])
    assert "precision  fp16" in run.stderr and "sent as bf16, since the GPUs have no" in run.stderr
    assert run.logged("loss") == approx(
        yoke.train(small, ROWS, use_cpu=True, **OPTIONS).logged("loss"), rel=3e-4
    )


@pytest.mark.parametrize(
    ("env", "changes", "sends_bf16"),
    [
        (T4S, {"fp16": True}, True),
        (T4S, {"fp32": True}, False),
        (T4S, {"fp16": True, "ddp_backend": "gloo"}, False),
        (TWO, {"bf16": True}, False),
        (TWO, {"bf16": True, "ddp_comm_hook": "bf16"}, True),
    ],
)
def test_bf16_buckets_are_for_16_bit_runs_on_slow_links(emulated, small, env, changes, sends_bf16):
    plans = [
        emulated.plan(small, ROWS, env=env, **changes | hook)
        for hook in ({}, {"ddp_comm_hook": "no"})
    ]
    staging = plans[0]["gradient_bytes"] - plans[1]["gradient_bytes"]
    assert (staging > 0) == sends_bf16
    assert plans[0]["peak_bytes"] - plans[1]["peak_bytes"] == staging


def test_bf16_buckets_round_a_gradient_twice_and_no_more(emulated, small):
    """One step of plain SGD shows the gradient. Rounding to bf16 is within 2^-8 each time."""
    sgd = OPTIONS | {"optim": "sgd", "max_steps": 1, "learning_rate": 1, "max_grad_norm": 0}
    exact, rounded = (
        tensors_in(emulated.train(small, ROWS, env=T4S, fp16=True, ddp_comm_hook=h, **sgd).folder)
        for h in ("no", "bf16")
    )
    for name, start in tensors_in(small).items():
        error = (rounded[name] - exact[name]).norm() / (exact[name] - start).norm()
        assert 0 < error < 2**-8 if start.dim() == 2 else error == 0, name


def test_bf16_buckets_that_cannot_be_are_refused(emulated, options):
    options |= {"ddp_comm_hook": "bf16", "num_processes": 2, "env": TWO}
    assert "gradients of an fp32 run" in emulated.error("train", **options)
    assert "for GPUs that NCCL joins" in emulated.error("train", use_cpu=True, **options)


@pytest.mark.parametrize("way", [WAYS["split"], WAYS["zero3"] | {"num_processes": 4}], ids=str)
def test_processes_take_their_share_of_the_gpus(yoke, emulated, small, options, way):
    envs = variables_for(2, LOCAL_WORLD_SIZE=2, YOKE_EMULATED_GPU_COUNT=4)
    command = emulated.command("train", **options | way)
    with started(
        emulated, [command] * 2, [env | {"LOCAL_RANK": env["RANK"]} for env in envs]
    ) as ranks:
        for rank in ranks:
            rank.ends_with(0)
    run = Run(options["output_dir"], ranks[0])
    assert re.search("cuda:3, .* for rank 3", run.stderr)
    assert ("2 copies by NCCL" if "device_map" in way else "4 ranks by NCCL") in run.stderr
    assert_same(run, yoke.train(small, ROWS, use_cpu=True, **OPTIONS))


ON_HOST = {"LOCAL_WORLD_SIZE": 1, "LOCAL_RANK": 0}
SHARES = {
    # For each process: the GPUs that it sees, and its own variables. Then each rank's GPU.
    "one process for each host": ([(2, ON_HOST), (2, ON_HOST)], "0101"),
    "two that see the same GPUs": ([(4, {}), (4, {})], "0123"),
    "two that each see their own": ([(2, {}), (2, {"YOKE_EMULATED_FIRST_GPU": 2})], "0101"),
    "one process in all": ([(2, ON_HOST)], "01"),
    "hosts that differ": ([(3, ON_HOST), (2, ON_HOST)], "0101"),
}


@pytest.mark.parametrize("case", SHARES)
def test_a_launcher_gets_all_its_gpus(yoke, emulated, small, options, case):
    processes, gpus = SHARES[case]
    envs = variables_for(len(processes))
    for env, (count, own) in zip(envs, processes, strict=True):
        env |= own | {"YOKE_EMULATED_GPU_COUNT": count, "YOKE_SELF_TEST": 0}
        env |= {"NCCL_HOSTID": env["RANK"]} if own == ON_HOST else {}
    with started(emulated, [emulated.command("train", **options)] * len(envs), envs) as ranks:
        for rank in ranks:
            rank.ends_with(0)
    run = Run(options["output_dir"], ranks[0])
    assert "".join(re.findall(r"cuda:(\d), .* for rank", run.stderr)) == gpus
    assert bool(re.search("1 of 3 GPUs on .* stay idle", run.stderr)) == ("differ" in case)
    assert_same(run, yoke.train(small, ROWS, use_cpu=True, **OPTIONS))


def test_a_script_under_a_launcher_gets_all_its_gpus(emulated_python, tmp_path):
    model, rows = zoo.make(tmp_path / "model", "bert"), zoo.rows_for("bert", "classification", 6)
    reports = []
    for name, envs in ("cpu", [{}]), ("gpus", variables_for(2, YOKE_EMULATED_GPU_COUNT=4)):
        settings = {"use_cpu": name == "cpu", "fp32": True, "num_train_epochs": 1}
        call = f"train_and_predict({str(model)!r}, {rows}, Path({name!r}), {settings})"
        commands = [[sys.executable, "-c", f"from rank_scripts import *; {call}"]] * len(envs)
        with started(emulated_python, commands, [e | {"YOKE_SELF_TEST": 0} for e in envs]) as ranks:
            for rank in ranks:
                rank.ends_with(0)
        reports.append(read_json(emulated_python.folder / name / "process0.json"))
    assert re.search("cuda:3, .* for rank 3", ranks[0].stderr)
    assert reports[1]["predictions"] == approx(reports[0]["predictions"], abs=1e-4)


def test_without_nccl_the_host_carries_the_data(yoke, emulated, small, options):
    env = TWO | {"YOKE_NCCL_LIBRARY": "absent.so"}
    run = emulated.train(small, ROWS, env=env, zero_stage=2, **OPTIONS)
    assert "through the host, which is slow: absent.so could not be loaded" in run.stderr
    assert_same(run, yoke.train(small, ROWS, use_cpu=True, **OPTIONS))
    assert "install NCCL" in emulated.error(
        "train", status=1, env=env, ddp_backend="nccl", **options
    )


def test_the_real_library_has_every_function_that_is_called(yoke, sanitized_dir):
    library = next(Path(nvidia.__path__[0]).glob("*/lib/libnccl.so.2"))
    env = {"YOKE_NCCL_LIBRARY": library, "ASAN_OPTIONS": "detect_leaks=0"}
    env["YOKE_CUDA_MODULE"] = sanitized_dir / "libyoke_cuda_emulated.so"
    yoke.program = sanitized_dir / "yoke"
    assert re.search(r"exchange data by NCCL 2\.[1-9]", yoke("env", env=env).stdout)


def test_too_many_gpus_is_one_line(emulated, options):
    process = emulated("train", status=2, env=TWO, num_processes=3, **options)
    assert re.fullmatch("error: 3 GPUs .* 2 are visible; lower --num_processes.*\n", process.stderr)
    envs = variables_for(3, LOCAL_WORLD_SIZE=3, **TWO)
    with started(emulated, [emulated.command("train", **options)] * 3, envs) as ranks:
        for rank, status in zip(ranks, (1, 1, 2), strict=True):
            assert "3 GPUs are asked for on this host, and 2 are visible" in rank.ends_with(status)


def test_no_gpu_waits_for_a_dead_rank(emulated, options):
    command = emulated.command("train", **options | {"max_steps": 10**6, "zero_stage": 3})
    with started(emulated, [command] * 2, variables_for(2, **TWO)) as (first, second):
        first.wait_for("step 1 ")
        second.kill()
        assert first.ends_with(1, 10).startswith("error: rank 1 ")


def plan_on(emulated, sizes, vocabulary=1000, **options):
    config = emulated.folder / "config.json"
    config.write_text(json.dumps({"model_type": "gpt2", "n_layer": 24, "vocab_size": vocabulary}))
    env = {
        "YOKE_EMULATED_GPU_COUNT": len(sizes),
        "YOKE_EMULATED_MEBIBYTES": ",".join(map(str, sizes)),
    }
    return emulated.plan(None, ROWS, config_name=config, env=env, **options)


@pytest.mark.parametrize(
    ("mebibytes", "zero_stage", "ranks_per_model"),
    [
        (4000, 0, 1),
        (2200, 1, 1),
        (1400, 2, 1),
        (950, 1, 4),
    ],
)
def test_the_fastest_way_that_fits_is_chosen(emulated, mebibytes, zero_stage, ranks_per_model):
    plan = plan_on(emulated, [mebibytes] * 4)
    assert (plan["zero_stage"], plan["ranks_per_model"]) == (zero_stage, ranks_per_model)
    assert plan["peak_bytes"] < mebibytes * 2**20 and plan["rows_per_step"] == 4 * 8


def test_weights_are_sharded_if_the_embedding_is_too_large_to_split(emulated):
    assert plan_on(emulated, [1700] * 8, vocabulary=150000)["zero_stage"] == 3


def test_layers_are_split_by_memory(emulated):
    assert "(18 + 6 blocks)" in plan_on(emulated, [6300, 2150], device_map="auto")["strategy"]
