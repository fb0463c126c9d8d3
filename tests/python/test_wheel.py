"""The Python package as pip installs it, away from the checkout and without PyTorch."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, Yoke, random_rows, slow_but

SCRIPT = """
import importlib.util, json, sys
from yoke import *

assert not any(map(importlib.util.find_spec, ["torch", "transformers"]))
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
rows = [dict(row, labels=row["input_ids"]) for row in map(json.loads, open(sys.argv[2]))]
args = TrainingArguments("from python", fp32=True)
trainer = Trainer(model, args, train_dataset=rows, tokenizer=tokenizer)
trainer.train()
trainer.save_model()
notebook_launcher(lambda: Accelerator(cpu=True).wait_for_everyone(), num_processes=2)
"""


@pytest.mark.parametrize("source", slow_but(["checkout"], ["checkout", "git"]))
def test_a_wheel(yoke, tiny, build_dir, tmp_path, source):
    """The CUDA module is left out, since it would double the time and is only copied in."""
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "YOKE_LIBRARY")}
    env |= {"CMAKE_ARGS": "-DYOKE_CUDA=OFF", "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0"}
    env["PYTHON"] = os.path.relpath(sys.executable, ROOT)  # as `make wheel` gives it
    if source == "checkout":  # the same flags give the tested build's objects from its cache
        cache = (build_dir / "CMakeCache.txt").read_text()
        for setting in re.findall("^(?:YOKE_WERROR|CMAKE_C_COMPILER):.*", cache, re.MULTILINE):
            env["CMAKE_ARGS"] += f" -D{setting}"
        env["CMAKE_C_COMPILER_LAUNCHER"] = str(ROOT / "scripts/cached-cc.sh")

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    run(ROOT / "scripts/wheel.sh", "." if source == "checkout" else f"git+file://{ROOT}", tmp_path)
    (wheel,) = tmp_path.glob("yoke_trainer-*-py3-none-manylinux*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", "--no-compile", wheel)

    (site,) = venv.glob("lib/*/site-packages")
    libraries = dict(re.findall(r"lib([a-z]+)\S* => (\S+)", run("ldd", site / "yoke/lib/yoke")))
    assert all(libraries[name].startswith(str(site)) for name in ("dnnl", "curl", "gomp", "yoke"))
    assert (site / "yoke/py.typed").exists() and any(site.glob("yoke*/licenses/libdnnl*"))

    rows = yoke.file_for(random_rows(4))
    run(venv / "bin/python", "-c", SCRIPT, tiny, rows)
    wanted = yoke.train(tiny, rows).weight_bytes()
    assert (tmp_path / "from python/model.safetensors").read_bytes() == wanted
    command = Yoke(venv / "bin/yoke", venv, {"PYTHONPATH": None, "YOKE_LIBRARY": None})
    assert command.train(tiny, rows).weight_bytes() == wanted
