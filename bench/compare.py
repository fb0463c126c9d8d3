#!/usr/bin/env python3
"""Runs yoke beside Trainer on the same rows, and prints the ratios.

    compare.py                          # the standard workloads for this machine's device
    compare.py gpt2-lines --batch 16    # one workload

Both sides are timed from the end of the last warm-up step to the end of the last step.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
CPU_SUITE = [
    "gpt2-dense --batch 4 --length 256",
    "gpt2-lines --batch 8",
    "xlmr-mlm --batch 8",
    "t5-seq2seq --batch 2 --length 256",
]
GPU_SUITE = ["gpt2-dense", "gpt2-lines", "xlmr-mlm", "t5-seq2seq", "llama-dense"]


@dataclass
class Result:
    tokens_per_s: float
    peak_gib: float


@dataclass
class Device:
    description: str
    precision: str

    @property
    def is_gpu(self) -> bool:
        return self.description.startswith("cuda")


def find_device(yoke: Path) -> Device:
    """The device that yoke will choose, and its default precision."""
    lines = subprocess.check_output([yoke, "env"], text=True).splitlines()
    usable = [i for i, line in enumerate(lines) if line.startswith("  products in")]
    at = usable[min(1, len(usable) - 1)]
    return Device(lines[at - 1], lines[at].partition(" (the default)")[0].split()[-1])


def peer_command(opt: argparse.Namespace) -> list[str]:
    command = [sys.executable, str(BENCH / "trainer_speed.py"), opt.workload]
    for name in ("batch", "length", "precision", "warmup", "steps"):
        if getattr(opt, name):
            command += [f"--{name}", str(getattr(opt, name))]
    return command


def run_trainer(opt: argparse.Namespace) -> Result:
    # cuDNN's attention plans each new shape, which would flatter yoke on ragged rows.
    fair = ["--no-cudnn"] if opt.workload in ("gpt2-lines", "xlmr-mlm") else []
    run = subprocess.run([*peer_command(opt), *fair], capture_output=True, text=True, check=False)
    if run.returncode:
        sys.exit(run.stderr)
    figures = json.loads(run.stdout.splitlines()[-1])
    return Result(figures["tokens_per_s"], figures["peak_gib"])


def run_yoke(opt: argparse.Namespace, device: Device, folder: Path) -> Result:
    subprocess.run([*peer_command(opt), "--export", folder], check=True)
    counted = ["input_ids", "labels"] if opt.workload == "t5-seq2seq" else ["input_ids"]
    with open(folder / "train.jsonl") as rows:
        lengths = [sum(len(row[key]) for key in counted) for row in map(json.loads, rows)]
    last = opt.warmup + opt.steps
    options = {
        "config_name": folder,
        "train_file": folder / "train.jsonl",
        "output_dir": folder / "out",
        "per_device_train_batch_size": opt.batch,
        "max_steps": last,
        "train_sampling_strategy": "sequential",
        "logging_steps": 1,
        "save_strategy": "no",
        opt.precision: "true",
    }
    command = [opt.yoke, "train", *(f"--{name}={value}" for name, value in options.items())]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        log = [(time.perf_counter(), line) for line in run.stderr or []]
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit("".join(line for _, line in log))

    step_ends = [at for at, line in log if line.startswith("step ")]
    seconds = step_ends[last - 1] - step_ends[opt.warmup - 1]
    results = json.loads((folder / "out/train_results.json").read_text())
    peak = results["train_device_bytes"] if device.is_gpu else usage.ru_maxrss * 1024
    return Result(sum(lengths[opt.batch * opt.warmup :]) / seconds, peak / 2**30)


def compare(opt: argparse.Namespace, device: Device) -> None:
    opt.precision = opt.precision or device.precision
    opt.batch = opt.batch or (4 if opt.workload == "llama-dense" else 32)
    opt.warmup = opt.warmup or (8 if device.is_gpu else 2)
    opt.steps = opt.steps or (25 if device.is_gpu else 8)
    print(f"\n{' '.join(peer_command(opt)[2:])}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        ours = run_yoke(opt, device, Path(folder))
    print(f"  yoke     {ours.tokens_per_s:9.0f} tokens/s  {ours.peak_gib:6.2f} GiB", flush=True)
    peer = run_trainer(opt)
    print(f"  Trainer  {peer.tokens_per_s:9.0f} tokens/s  {peer.peak_gib:6.2f} GiB")
    speed, memory = ours.tokens_per_s / peer.tokens_per_s, ours.peak_gib / peer.peak_gib
    print(f"  ratio    {speed:8.2f}x {memory:19.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", nargs="?", choices=GPU_SUITE)
    parser.add_argument("--yoke", type=Path, default=BENCH.parent / "build/yoke")
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp16"])
    for name in ("batch", "length", "warmup", "steps"):
        parser.add_argument(f"--{name}", type=int)
    opt = parser.parse_args()

    device = find_device(opt.yoke)
    print(device.description)
    suite = [""] if opt.workload else GPU_SUITE if device.is_gpu else CPU_SUITE
    for workload in suite:
        compare(parser.parse_args(workload.split() + sys.argv[1:]), device)


if __name__ == "__main__":
    main()
