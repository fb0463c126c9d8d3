#!/usr/bin/env python3
"""Shows how speed on the CPU follows threads, other processes and rows, and how memory follows a
row's length."""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from timing import BENCH, Result, Run, follow, in_turns, time_yoke

# Narrow and with few tokens, so that attention is most of what grows.
LONG_MODEL = {"model_type": "gpt2", "n_positions": 8192, "n_layer": 2, "vocab_size": 256}

# Its kernels are short, so that its threads wait for each other often.
SMALL_MODEL = {"model_type": "gpt2", "n_embd": 128, "n_head": 4, "n_layer": 4, "vocab_size": 1024}
SMALL_BATCH, SMALL_LENGTH, SMALL_WARMUP, SMALL_STEPS = 4, 64, 10, 200

# With a count of spins given, yoke leaves libgomp alone. This count is libgomp's default.
WAITING = {
    "yoke's own waiting": {},
    "always spinning": {"GOMP_SPINCOUNT": "300000"},
    "always passive": {"OMP_WAIT_POLICY": "passive"},
}


def threads(yoke: Path) -> None:
    run, cores = Run("gpt2-dense", 4, "fp32", 1, 3, 256), len(os.sched_getaffinity(0))
    print(f"\n{' '.join(run.arguments())}")
    speeds = []
    for count in sorted({2**power for power in range(cores.bit_length())} | {cores}):
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(count)):
            speeds.append((result := time_yoke(yoke, run, "--use_cpu")).tokens_per_s)
        print(f"  {count:4} threads {result}  {speeds[-1] / speeds[0]:.2f}x one", flush=True)


@contextmanager
def one_core_taken() -> Iterator[None]:
    """The other process also ends if this one is killed."""
    with subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"]) as process:
        try:
            yield
        finally:
            process.kill()


def time_small_model(yoke: Path, waiting: dict[str, str], is_contended: bool) -> Result:
    with tempfile.TemporaryDirectory() as name:
        row = json.dumps({"input_ids": list(range(SMALL_LENGTH))})
        Path(name, "config.json").write_text(json.dumps(SMALL_MODEL))
        Path(name, "rows.jsonl").write_text(f"{row}\n" * SMALL_BATCH)
        command: list[str | Path] = [yoke, "train", "--use_cpu", "--save_strategy=no"]
        command += [f"--config_name={name}", f"--train_file={name}/rows.jsonl"]
        command += [f"--output_dir={name}/out", f"--per_device_train_batch_size={SMALL_BATCH}"]
        command += [f"--max_steps={SMALL_WARMUP + SMALL_STEPS}", f"--logging_steps={SMALL_WARMUP}"]
        other_process = one_core_taken() if is_contended else nullcontext()
        with mock.patch.dict(os.environ, waiting), other_process:
            log, peak = follow(command, [])
    step_ends = [at for at, line in log if line.startswith("step ")]
    seconds = step_ends[-1] - step_ends[-1 - SMALL_STEPS // SMALL_WARMUP]
    return Result(SMALL_STEPS * SMALL_BATCH * SMALL_LENGTH / seconds, peak / 2**30)


def contention(yoke: Path) -> None:
    print("\nA small GPT-2, alone and beside a process that takes one core")
    contenders = {
        f"{machine}, {name}": partial(time_small_model, yoke, waiting, machine != "idle")
        for machine in ("idle", "one core taken")
        for name, waiting in WAITING.items()
    }
    results = in_turns(contenders, runs=3)
    fastest = results["idle, always spinning"].tokens_per_s
    for name, result in results.items():
        print(f"  {name:36} {result}  {fastest / result.tokens_per_s:.2f}x the time", flush=True)


def rows(yoke: Path) -> None:
    few = Run("gpt2-lines", 8, "fp32", 1, 10)
    print("\ngpt2-lines")
    for run in (few, replace(few, batch=80, steps=1)):
        print(f"  {run.batch:4} rows in a step {time_yoke(yoke, run, '--use_cpu')}", flush=True)


def peak_with_row(yoke: Path, length: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        Path(name, "config.json").write_text(json.dumps(LONG_MODEL))
        Path(name, "row.jsonl").write_text(json.dumps({"input_ids": [7] * length}))
        files = [f"--config_name={name}", f"--train_file={name}/row.jsonl"]
        settings = ["--use_cpu", "--max_steps=2", "--save_strategy=no", f"--block_size={length}"]
        return follow([yoke, "train", *files, *settings, f"--output_dir={name}/out"], [])[1]


def lengths(yoke: Path) -> None:
    print("\nTwo blocks of GPT-2, one row")
    earlier = peak_with_row(yoke, 1024)
    for length in (2048, 4096, 8192):
        peak = peak_with_row(yoke, length)
        each = (peak - earlier) / (length // 2) / 2**10
        print(f"  {length:5} tokens {peak / 2**20:6.0f} MiB  {each:.0f} KiB for each added token")
        earlier = peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yoke", type=Path, default=BENCH.parent / "build/yoke")
    parts = {part.__name__: part for part in (threads, contention, rows, lengths)}
    parser.add_argument("part", nargs="?", choices=parts, help="default: all")
    opt = parser.parse_args()
    for name, part in parts.items():
        if opt.part in (None, name):
            part(opt.yoke)


if __name__ == "__main__":
    main()
