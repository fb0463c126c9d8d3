"""A GPU that is there but cannot be used stops a run, whichever way the run starts."""

import json
import subprocess
import sys

import pytest
from jobs import started, variables_for
from support import random_rows

ROWS = random_rows(2, longest=8)
REMEDY = "pass --use_cpu or set CUDA_VISIBLE_DEVICES=-1"


def gpus(kind, count=1):
    return {
        "YOKE_EMULATED_GPU": kind,
        "YOKE_EMULATED_GPU_COUNT": count,
        "CUDA_VISIBLE_DEVICES": None,
    }


@pytest.fixture
def options(emulated, tiny):
    files = {"train_file": emulated.file_for(ROWS), "output_dir": emulated.folder / "out"}
    return files | {"model_name_or_path": tiny, "max_steps": 1}


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (gpus("old-driver"), "driver is too old: it supports CUDA 11.4"),
        (gpus("too-old"), "sm_61) is too old"),
        (gpus("busy"), "is busy or full"),
        (gpus("busy", 2), "is busy or full"),
        (gpus("none"), "finds no GPU"),
        (gpus("none") | {"CUDA_VISIBLE_DEVICES": 7}, '"7" leaves no GPU visible'),
        (gpus("h100") | {"YOKE_CUDA_MODULE": "missing.so"}, "there is no CUDA module"),
    ],
)
def test_training_stops_with_the_reason(emulated, options, env, reason):
    assert reason in emulated("env", env=env).stdout
    error = emulated.error("train", env=env, status=1, **options)
    assert reason in error and REMEDY in error
    assert not list(options["output_dir"].glob("*.safetensors"))


@pytest.mark.parametrize("gpu", ["old-driver", "busy"])
def test_every_command_stops(emulated, tiny, options, gpu):
    rows = options["train_file"]
    for name, own in [
        ("eval", {"validation_file": rows}),
        ("predict", {"test_file": rows}),
        ("generate", {"prompt": "a"}),
        ("plan", {"train_file": rows, "num_processes": 2}),
    ]:
        error = emulated.error(name, env=gpus(gpu, 2), status=1, model_name_or_path=tiny, **own)
        assert REMEDY in error


@pytest.mark.parametrize("gpu", ["old-driver", "first-busy"])
def test_every_process_of_a_launcher_stops(emulated, options, gpu):
    command = emulated.command("train", **options)
    with started(emulated, [command] * 2, variables_for(2, **gpus(gpu, 2))) as processes:
        assert all(REMEDY in process.ends_with(1, 30) for process in processes)


@pytest.mark.parametrize(("visible", "use_cpu"), [(None, True), ("", None), ("-1", None)])
def test_the_cpu_can_be_asked_for(emulated, options, visible, use_cpu):
    env = gpus("busy") | {"CUDA_VISIBLE_DEVICES": visible}
    process = emulated("plan", env=env, use_cpu=use_cpu, **options)
    assert "\ndevice     cpu" in process.stderr and "warning" not in process.stderr


def test_a_busy_gpu_is_passed_over(emulated, options):
    process = emulated("plan", env=gpus("first-busy", 3), **options)
    assert [name[:6] for name in json.loads(process.stdout)["devices"]] == ["cuda:1", "cuda:2"]
    assert "GPU 0 cannot be used" in process.stderr


SCRIPT = """
import os, sys, yoke

def stops(action):
    try:
        action()
    except RuntimeError as error:
        return "driver is too old" in str(error) and "CUDA_VISIBLE_DEVICES=-1" in str(error)

load = lambda: yoke.AutoModelForCausalLM.from_pretrained(sys.argv[1])
run = lambda model: model.generate([[1, 2]], max_new_tokens=1)
model = load()
assert model.device == "cpu"
assert stops(lambda: run(model))
assert stops(model.cuda)
assert stops(lambda: yoke.Accelerator().device)
assert yoke.Accelerator(cpu=True).device == "cpu"
run(model.to("cpu"))

def train(**more):
    arguments = yoke.TrainingArguments("out", max_steps=1, save_strategy="no", **more)
    rows = [{"input_ids": [1, 2], "labels": [1, 2]}]
    yoke.Trainer(load(), arguments, train_dataset=rows).train()

assert stops(train)
train(use_cpu=True)
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
run(load())
"""


def test_a_script_stops_and_each_remedy_works(emulated_python, tiny):
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, tiny],
        cwd=emulated_python.folder,
        env=emulated_python.environment(gpus("old-driver")),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
