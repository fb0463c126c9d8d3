#!/usr/bin/env python3
"""Shows how speed on the CPU follows threads and rows, and how memory follows a row's length."""

import argparse
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from timing import BENCH, Run, follow, time_yoke

# Narrow and with few tokens, so that attention is most of what grows.
LONG_MODEL = {"model_type": "gpt2", "n_positions": 8192, "n_layer": 2, "vocab_size": 256}


def threads(yoke: Path) -> None:
    run, cores = Run("gpt2-dense", 4, "fp32", 1, 3, 256), len(os.sched_getaffinity(0))
    print(f"\n{' '.join(run.arguments())}")
    speeds = []
    for count in sorted({2**power for power in range(cores.bit_length())} | {cores}):
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(count)):
            speeds.append((result := time_yoke(yoke, run, "--use_cpu")).tokens_per_s)
        print(f"  {count:4} threads {result}  {speeds[-1] / speeds[0]:.2f}x one", flush=True)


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
    yoke = parser.parse_args().yoke
    for part in (threads, rows, lengths):
        part(yoke)


if __name__ == "__main__":
    main()
