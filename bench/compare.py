#!/usr/bin/env python3
"""Runs the command and the Python package beside Trainer on the same rows, and prints the ratios.

    compare.py                          # the standard workloads for this machine's device
    compare.py gpt2-lines --batch 16    # one workload

All are timed from the end of the last warm-up step to the end of the last step.
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from timing import BENCH, Run, time_trainer, time_yoke

CPU_SUITE = [
    "gpt2-dense --batch 4 --length 256",
    "gpt2-lines --batch 8",
    "xlmr-mlm --batch 8",
    "t5-seq2seq --batch 2 --length 256",
]
GPU_SUITE = ["gpt2-dense", "gpt2-lines", "xlmr-mlm", "t5-seq2seq", "llama-dense"]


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


def compare(opt: argparse.Namespace, device: Device) -> None:
    run = Run(
        opt.workload,
        opt.batch or (4 if opt.workload == "llama-dense" else 32),
        opt.precision or device.precision,
        opt.warmup or (8 if device.is_gpu else 2),
        opt.steps or (25 if device.is_gpu else 8),
        opt.length,
    )
    print(f"\n{' '.join(run.arguments())}", flush=True)
    print(f"  yoke     {(ours := time_yoke(opt.yoke, run))}", flush=True)
    script = time_yoke(opt.yoke, run, from_python=True)
    print(f"  Python   {script}  {script.tokens_per_s / ours.tokens_per_s:.2f}x the command")
    print(f"  Trainer  {(peer := time_trainer(run))}")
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
