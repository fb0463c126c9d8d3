#!/usr/bin/env python3
"""Times a DistilBERT classifier trained whole and with a frozen encoder, in yoke and in Trainer.

    frozen.py                      # all four runs, and each library's speedup from freezing
    frozen.py --library yoke       # only yoke's two

Both libraries run the same script, each run in a process of its own. Weights and token ids are
random, so nothing is downloaded. The time is that of the steps after the warm-up.
"""

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import BENCH, Result

LIBRARIES = {"yoke": "yoke", "transformers": "Trainer"}
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


def train(opt: argparse.Namespace) -> Result:
    """One run, in this process."""
    import torch

    library = importlib.import_module(opt.library)
    last = opt.warmup + opt.steps
    ends: list[float] = []

    class Clock(library.TrainerCallback):  # type: ignore[name-defined, misc]
        def on_log(self, *args: object, **kwargs: object) -> None:
            """A step's loss has been read by now, so the device has finished it."""
            ends.append(CLOCKS[opt.clock]())

    torch.manual_seed(0)
    rows = [
        {"input_ids": torch.randint(5, 30522, (opt.length,)), "labels": number % 2}
        for number in range(opt.batch * last)
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text('{"model_type": "distilbert", "num_labels": 2}')
        config = library.AutoConfig.from_pretrained(folder)
        model = library.AutoModelForSequenceClassification.from_config(config)
        for name, parameter in model.named_parameters():
            if opt.run == "frozen" and name.startswith("distilbert."):
                parameter.requires_grad = False
        args = library.TrainingArguments(
            f"{folder}/out",
            max_steps=last,
            per_device_train_batch_size=opt.batch,
            bf16=opt.precision == "bf16",
            fp16=opt.precision == "fp16",
            use_cpu=not torch.cuda.is_available(),
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        library.Trainer(model, args, train_dataset=rows, callbacks=[Clock()]).train()
    tokens = opt.steps * opt.batch * opt.length
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Result(tokens / (ends[last - 1] - ends[opt.warmup - 1]), peak / 2**30)


def time_in_child(library: str, run: str) -> Result:
    command = [sys.executable, __file__, *sys.argv[1:], f"--library={library}", f"--run={run}"]
    env = {"YOKE_LIBRARY": str(BENCH.parent / "build/libyoke.so")} | os.environ
    env["PYTHONPATH"] = str(BENCH.parent / "python")
    process = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    return Result(**json.loads(process.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--library", choices=LIBRARIES)
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp16"], default="fp32")
    for name, default in {"batch": 16, "length": 64, "warmup": 2, "steps": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu suits a busy machine")
    parser.add_argument("--run", choices=["whole", "frozen"], help=argparse.SUPPRESS)
    opt = parser.parse_args()
    if opt.run:
        print(json.dumps(vars(train(opt))))
        return

    print(f"\nDistilBERT classifier, {opt.batch} x {opt.length} tokens a step, {opt.precision}")
    print("(memory is the process's, on the host)")
    for library in [opt.library] if opt.library else LIBRARIES:
        name = LIBRARIES[library]
        whole = time_in_child(library, "whole")
        print(f"  {name + ', whole':28} {whole}", flush=True)
        frozen = time_in_child(library, "frozen")
        speedup = frozen.tokens_per_s / whole.tokens_per_s
        print(f"  {name + ', frozen encoder':28} {frozen}  {speedup:.2f}x", flush=True)


if __name__ == "__main__":
    main()
