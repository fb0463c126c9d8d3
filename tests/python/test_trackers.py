"""What real TensorBoard and a real MLflow server make of a run."""

import contextlib
import json
import os
import shutil
import signal
import socket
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

ROWS = random_rows(8, longest=12)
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


def test_wandb_gets_files_to_sync(yoke, tiny, tmp_path):
    run = yoke.train(tiny, ROWS, report_to="wandb", logging_dir="my logs")
    assert "wandb sync" in run.stderr and len(scalars(tmp_path / "my logs", "train/loss")) == 3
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
