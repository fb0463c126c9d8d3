#!/usr/bin/env python3
"""Counts what a step of each full-size workload asks of an H100 in bf16. It needs no GPU.

For each workload it prints the launches, and the gigabytes moved outside matmuls and attention.
Then it prints each kernel's registers and spills, and fails if an attention kernel spills.

    gpu_counts.py                 # everything
    gpu_counts.py gpt2-lines      # one workload
    gpu_counts.py kernels         # only the kernels
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from compare import GPU_SIZED, usual_batch
from timing import BENCH, Run

H100_MEBIBYTES = 81559
STEPS = 4
"""They follow the first, which has no update before it. Ragged rows make steps differ."""


@dataclass
class Tally:
    launches: float = 0
    gigabytes: float = 0

    def __str__(self) -> str:
        return f"{self.launches:6.0f} launches  {self.gigabytes:6.2f} GB"


def count_steps(build: Path, folder: Path, *flags: str) -> dict[str, Tally]:
    """The mean step of the model and rows in `folder`, by kind of call."""
    command: list[str | Path] = [build / "yoke", "train", "--bf16", "--num_processes=1", *flags]
    command += [f"--config_name={folder}", f"--train_file={folder}/train.jsonl"]
    command += [f"--output_dir={folder}/out", "--train_sampling_strategy=sequential"]
    env = os.environ | {
        "YOKE_CUDA_MODULE": str(build / "libyoke_cuda_counted.so"),
        "YOKE_SELF_TEST": "0",  # which a module that computes nothing would fail
        "YOKE_EMULATED_GPU": "h100",
        "YOKE_EMULATED_MEBIBYTES": str(H100_MEBIBYTES),
    }
    tallies: dict[str, Tally] = defaultdict(Tally)
    steps, log = 0, []
    with subprocess.Popen(
        command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for line in process.stdout or []:
            log.append(line)
            match line.split():
                case ["counted", "step"]:
                    steps += 1
                case ["counted", kind, launches, size] if steps > 0:
                    tallies[kind].launches += int(launches) / STEPS
                    tallies[kind].gigabytes += int(size) / 1e9 / STEPS
            if steps > STEPS:
                process.kill()  # before it saves a model of zeros
                return tallies
    sys.exit("".join(log))


def show_workload(build: Path, workload: str) -> None:
    run = Run(workload, usual_batch(workload), "bf16", warmup=1, steps=STEPS)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*run.peer_command(), "--export", folder], check=True)
        tallies = count_steps(build, Path(folder), f"--per_device_train_batch_size={run.batch}")
    parts = tallies.values()
    total = Tally(sum(part.launches for part in parts), sum(part.gigabytes for part in parts))
    print(f"{workload:18} {total}")
    for kind, tally in sorted(tallies.items(), key=lambda item: -item[1].gigabytes):
        print(f"  {kind:16} {tally}", flush=True)


def read_kernels(build: Path) -> dict[str, dict[str, tuple[int, int]]]:
    """Each kernel's registers and bytes of stack, which holds its spills, on each architecture."""
    cache = (build / "CMakeCache.txt").read_text()
    nvcc = Path(re.findall(r"^YOKE_NVCC:\w+=(.*)", cache, re.MULTILINE)[0])
    command: list[str | Path] = [nvcc.with_name("cuobjdump"), "--dump-resource-usage"]
    usage = subprocess.check_output([*command, build / "libyoke_cuda.so"], text=True)
    usage = subprocess.check_output(["c++filt", "--no-params"], input=usage, text=True)
    kernels: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for part in usage.split("arch = ")[1:]:
        for name, registers, stack in re.findall(r"Function (.*):\s+REG:(\d+) STACK:(\d+)", part):
            kernels[name][part.split()[0]] = int(registers), int(stack)
    return kernels


def spilling_attention(kernels: dict[str, dict[str, tuple[int, int]]]) -> list[str]:
    """Attention's kernels are the templates over a kind of arithmetic."""
    return [
        f"{name} on {chip}"
        for name, chips in kernels.items()
        for chip, (_, stack) in chips.items()
        if stack and "_math<" in name
    ]


def show_kernels(build: Path) -> None:
    kernels = read_kernels(build)
    chips = sorted({chip for usage in kernels.values() for chip in usage}, key=lambda c: int(c[3:]))
    print("\nregisters, + bytes of stack\n" + "".join(f"{chip:>8}" for chip in chips))
    for name, usage in sorted(kernels.items()):
        cells = [usage.get(chip, (0, 0)) for chip in chips]
        print("".join(f"{f'{r}+{stack}' if stack else r:>8}" for r, stack in cells), "", name)
    if spilling := spilling_attention(kernels):
        sys.exit("error: these attention kernels spill: " + "; ".join(spilling))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=[*GPU_SIZED, "kernels"])
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build")
    opt = parser.parse_args()
    for workload in GPU_SIZED:
        if opt.part in (None, workload):
            show_workload(opt.build, workload)
    if opt.part in (None, "kernels"):
        show_kernels(opt.build)


if __name__ == "__main__":
    main()
