"""What real TensorBoard, W&B's SDK and a real MLflow server make of a run."""

import contextlib
import dataclasses
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pytest import approx
from support import Yoke, random_rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import yoke as yk
from yoke._native.handles import Options
from yoke._native.library import lib
from yoke._training.tracking import as_metrics, public_settings

ROWS = random_rows(8, longest=12, masked=True)
NAME = '<b>"it\'s"</b> ../é\n`x`'


@pytest.fixture
def options(yoke):
    return {
        "max_steps": 6,
        "save_steps": 2,
        "validation_file": yoke.file_for(ROWS),
        "run_name": NAME,
    }


def forget_after_step_2(run):
    for step in (4, 6):
        shutil.rmtree(run.folder / f"checkpoint-{step}")


def scalars(folder, tag):
    return [
        (event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars(tag)
    ]


def test_tensorboard(yoke, tiny, options):
    options |= {"report_to": "tensorboard"}
    run = yoke.train(tiny, ROWS, **options)
    forget_after_step_2(run)
    run = yoke.train(tiny, ROWS, output_dir=run.folder, **options)
    (folder,) = (run.folder / "runs").iterdir()
    for key in ("loss", "learning_rate", "grad_norm", "tokens_per_second"):
        steps, values = zip(*scalars(folder, f"train/{key}"), strict=True)
        assert steps == (1, 2, 3, 4, 5, 6) and values == approx(run.logged(key), rel=1e-6)
    assert scalars(folder, "eval/loss") == [(6, approx(run.logged("eval_loss")[0], rel=1e-6))]


def wandb_records(path):
    """Of an offline run. The file is in LevelDB's log format, after a header of 7 bytes."""
    data, at, parts, block = path.read_bytes(), 7, b"", 32768
    while at + 7 <= len(data):
        if block - at % block < 7:
            at += block - at % block
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        parts += data[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(parts)
            parts = b""


def wandb_values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


WANDB_OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


def test_wandb_gets_the_run_through_its_sdk(yoke, tiny, tmp_path, options):
    env = WANDB_OFFLINE | {"YOKE_PYTHON": sys.executable, "WANDB_PROJECT": "recipes"}
    options |= {"max_steps": 3, "token": "hf_secret", "env": env}
    run = yoke.train(tiny, ROWS, report_to="wandb", logging_dir="my logs", **options)
    assert "wandb sync" in run.stderr and len(scalars(tmp_path / "my logs", "train/loss")) == 3
    assert "train_loss" in json.loads(run.stdout)

    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(path))
    (started,) = [r.run for r in records if r.HasField("run")]
    run_id = json.loads((run.folder / "yoke_run.json").read_text())["run_id"]
    assert (started.project, started.display_name, started.run_id) == ("recipes", NAME, run_id)
    assert wandb_values(started.config.update)["max_steps"] == 3
    entries = [wandb_values(r.history.item) for r in records if r.HasField("history")]
    for tag, key, steps in [("train/loss", "loss", [1, 2, 3]), ("eval/loss", "eval_loss", [3])]:
        sent = {entry["train/global_step"]: entry[tag] for entry in entries if tag in entry}
        assert sent == dict(zip(steps, run.logged(key), strict=True))
    assert [r.exit.exit_code for r in records if r.HasField("exit")] == [0]
    assert b"hf_secret" not in path.read_bytes()


@pytest.mark.parametrize(
    ("sdk", "wanted"),
    [
        (None, "No such file or directory); run `pip install wandb`"),
        ("raise ImportError('gone')", "(ImportError('gone')); run `pip install wandb`"),
        ("def init(**_): raise KeyError('no key')", "(KeyError('no key')); run `wandb login`"),
    ],
    ids=["no Python", "no SDK", "no login"],
)
def test_wandb_is_refused_before_step_1_if_it_cannot_work(yoke, tiny, tmp_path, sdk, wanted):
    (tmp_path / "sdk").mkdir()
    (tmp_path / "sdk/wandb.py").write_text(sdk or "")
    python = sys.executable if sdk else str(tmp_path / "python")
    env = WANDB_OFFLINE | {"YOKE_PYTHON": python, "PYTHONPATH": str(tmp_path / "sdk")}
    options = {"model_name_or_path": tiny, "train_file": yoke.file_for(ROWS), "output_dir": "out"}
    assert wanted in yoke.error("train", report_to="wandb", save_steps=1, env=env, **options)
    assert not list(tmp_path.glob("out/checkpoint-*"))


def test_a_folder_that_cannot_be_written_stops_nothing(yoke, tiny):
    run = yoke.train(tiny, ROWS, report_to="all", logging_dir=tiny / "config.json/logs")
    assert "goes on without TensorBoard" in run.stderr


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def ask(address, path, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(
        f"{address}/api/2.0/mlflow/{path}", data, {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


@pytest.fixture
def mlflow(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{tmp_path}/mlflow.db"]
    env = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError):
                    ask(f"http://127.0.0.1:{port}", "experiments/get?experiment_id=0")
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.slow
def test_mlflow(sanitized_dir, tmp_path, tiny, options, mlflow):
    env = {
        "MLFLOW_TRACKING_URI": mlflow + "/",
        "MLFLOW_EXPERIMENT_NAME": "a&b=c é",
        "no_proxy": "*",
    }
    yoke = Yoke(sanitized_dir / "yoke", tmp_path, env | {"MLFLOW_TAGS": '{"team": "x", "n": 2}'})
    options |= {"report_to": "mlflow", "token": "hf_secret", "use_cpu": True}
    yoke.runs = 10
    run = yoke.train(tiny, ROWS, **options)
    forget_after_step_2(run)
    run = yoke.train(tiny, ROWS, output_dir=run.folder, **options | {"train_file": "rows11.jsonl"})

    experiment = ask(mlflow, "experiments/get-by-name?experiment_name=a%26b%3Dc%20%C3%A9")
    search = {"experiment_ids": [experiment["experiment"]["experiment_id"]]}
    (shown,) = ask(mlflow, "runs/search", search)["runs"]
    assert (shown["info"]["run_name"], shown["info"]["status"]) == (NAME, "FINISHED")
    data = {
        kind: {item["key"]: item["value"] for item in items}
        for kind, items in shown["data"].items()
    }
    assert data["params"]["max_steps"] == "6" and data["tags"]["n"] == "2"
    assert "hf_secret" not in json.dumps(shown)
    assert data["metrics"]["eval_loss"] == run.logged("eval_loss")[0]
    history = ask(
        mlflow,
        f"metrics/get-history?run_id={shown['info']['run_id']}&metric_key=loss&max_results=99",
    )
    assert {m["step"]: m["value"] for m in history["metrics"]} == dict(
        enumerate(run.logged("loss"), 1)
    )

    diverging = {"learning_rate": 1e6, "weight_decay": 1e6, "max_steps": 9, "save_steps": 100}
    yoke.error(
        "train", status=1, model_name_or_path=tiny, train_file="rows11.jsonl", **options | diverging
    )
    assert ask(mlflow, "runs/search", search)["runs"][0]["info"]["status"] == "FAILED"


def test_a_tracker_that_is_down_or_hangs_stops_nothing(yoke, tiny):
    wanted = yoke.train(tiny, ROWS).weight_bytes()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        env = {
            "MLFLOW_TRACKING_URI": f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}",
            "no_proxy": "*",
        }
        for _ in ("refuses", "never answers"):
            run = yoke.train(tiny, ROWS, report_to="mlflow", env=env)
            assert "warning: MLflow" in run.stderr and "secret" not in run.stderr
            assert run.weight_bytes() == wanted
            silent.listen()


def test_a_tracker_that_comes_back_gets_the_whole_log(yoke, tiny):
    steps, logins, is_up = [], set(), threading.Event()

    class Flaky(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            logins.add(self.headers["Authorization"])
            self.send_response(200 if is_up.is_set() else 503)
            if is_up.is_set():
                steps.extend(m["step"] for m in body.get("metrics", []) if m["key"] == "loss")
            is_up.set()
            self.end_headers()
            self.wfile.write(b'{"run": {"info": {"run_id": "1"}}}')

    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        env |= {"MLFLOW_TRACKING_TOKEN": "abc"}
        run = yoke.train(tiny, ROWS[:1], report_to="mlflow", max_steps=400, env=env)
        server.shutdown()
    assert "cannot be reached (status 503)" in run.stderr
    assert steps == list(range(1, 401)) and logins == {"Bearer abc"}
    options = {"model_name_or_path": tiny, "train_file": yoke.file_for(ROWS), "report_to": "mlflow"}
    env |= {"MLFLOW_TRACKING_TOKEN": "abc\r\nX-More: 1"}
    assert "MLFLOW_TRACKING_TOKEN" in yoke.error("train", env=env, **options)


@pytest.fixture
def requests_to_mlflow(monkeypatch):
    """The bodies that a stand-in for the server gets."""
    bodies = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"run": {"info": {"run_id": "1"}}}')

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        yield bodies
        server.shutdown()


def test_figures_after_training_leave_its_run_as_it_is(yoke, tiny, requests_to_mlflow, monkeypatch):
    run = yoke.train(tiny, ROWS, report_to="tensorboard")
    run_id = json.loads((run.folder / "yoke_run.json").read_text())["run_id"]
    options = Options({"report_to": "all", "output_dir": run.folder})
    monkeypatch.setenv("MLFLOW_RUN_ID", "1")
    lib.yoke_trackers_log(options, run_id.encode(), 1, as_metrics({"test_f1": 0.5}), 1)
    (folder,) = (run.folder / "runs").iterdir()
    assert scalars(folder, "test/f1") == [(1, 0.5)] and len(scalars(folder, "train/loss")) == 3
    ((metric,),) = [body.get("metrics") for body in requests_to_mlflow]
    assert (metric["key"], metric["value"], metric["step"]) == ("test_f1", 0.5, 1)


def test_names_that_mlflow_would_refuse_are_cleaned(tiny, tmp_path, requests_to_mlflow):
    names = {"precision@1": "precision_1", "f1 (größe)": "f1 _gr__e_", "a/b:c-d.e": "a/b:c-d.e"}
    names |= {"/a//../b/": "_a/_../b_", "x" * 300: "x" * 250}

    class Logs(yk.Trainer):
        def log(self, logs, start_time=None):
            super().log(logs | dict.fromkeys(names, 0.5))

    args = yk.TrainingArguments(tmp_path, max_steps=1, logging_steps=1, report_to="mlflow")
    Logs(yk.AutoModel.from_pretrained(tiny), args, train_dataset=ROWS).train()
    sent = {metric["key"] for body in requests_to_mlflow for metric in body.get("metrics", [])}
    assert sent > {"loss", *names.values()}


def test_a_token_reaches_no_file_tracker_or_message(yoke, tiny, tmp_path, requests_to_mlflow):
    secrets = {"HF_TOKEN": "hf_secret1", "MLFLOW_TRACKING_TOKEN": "secret2"}
    run = yoke.train(tiny, ROWS, token="hf_secret3", report_to="all", save_steps=1, env=secrets)
    seen = [run.stderr, run.stdout, yoke("report", run.folder).stdout, str(requests_to_mlflow)]
    seen += [path.read_text("latin-1") for path in run.folder.rglob("*") if path.is_file()]
    seen += [yoke.error("train", f"--{name}=hf_secret4") for name in ("hub_token", "tokn")]
    assert "max_steps" in str(requests_to_mlflow) and not any("secret" in text for text in seen)

    @dataclasses.dataclass
    class Own(yk.TrainingArguments):
        hf_token: str = "hf_secret5"

    settings = public_settings(Own(tmp_path), yk.AutoConfig.from_pretrained(tiny))
    assert {"max_steps", "eos_token_id"} < settings.keys() and "secret" not in str(settings)


WITH_THE_SDK = """
import json, sys, mlflow, yoke

def train():
    args = yoke.TrainingArguments("out", max_steps=2, logging_steps=1, report_to="mlflow",
                                  save_strategy="no", eval_strategy="steps")
    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
    yoke.Trainer(yoke.AutoModel.from_pretrained(sys.argv[1]), args, None, rows, rows,
                 compute_metrics=lambda _: {"precision@1": 0.5}).train()

def describe(run):
    run = mlflow.get_run(run.info.run_id)
    return [run.info.status, run.data.params["max_steps"], run.data.metrics["eval_precision_1"]]

train()
found = [describe(mlflow.last_active_run())]
with mlflow.start_run() as own:
    train()
    found += [describe(own), len(mlflow.search_runs(output_format="list"))]
print(json.dumps(found))
"""


@pytest.mark.slow
def test_python_logs_to_a_local_store_and_to_the_scripts_own_run(yoke, tiny):
    env = yoke.environment({"MLFLOW_TRACKING_URI": None, "MLFLOW_DISABLE_TELEMETRY": "true"})
    command = [sys.executable, "-c", WITH_THE_SDK, tiny]
    printed = subprocess.check_output(command, cwd=yoke.folder, env=env, text=True)
    assert json.loads(printed.splitlines()[-1]) == [
        ["FINISHED", "2", 0.5],
        ["RUNNING", "2", 0.5],
        2,
    ]
