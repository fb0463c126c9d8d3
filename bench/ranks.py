#!/usr/bin/env python3
"""Runs one and then several CPU ranks of one core each, beside Trainer on Accelerate over gloo.

Every rank has the same batch. Memory is the most that a rank's process had resident.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from timing import BENCH, Result, Run, time_trainer, time_yoke


def show(name: str, result: Result, alone: Result) -> None:
    print(
        f"  {name:32} {result}  {result.tokens_per_s / alone.tokens_per_s:5.2f}x one rank",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yoke", type=Path, default=BENCH.parent / "build/yoke")
    for name, default in {"ranks": 2, "batch": 4, "length": 256, "warmup": 1, "steps": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    opt = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: opt.ranks]
    if len(cores) < opt.ranks:
        parser.error(f"{opt.ranks} ranks need as many cores, and there are {len(cores)}")
    many = Run("gpt2-dense", opt.batch, "fp32", opt.warmup, opt.steps, opt.length, cores)
    one = replace(many, cores=cores[:1])
    print(f"\n{' '.join(many.arguments())}", flush=True)

    alone = time_yoke(opt.yoke, one, "--use_cpu")
    show("yoke, 1 rank", alone, alone)
    ours = [time_yoke(opt.yoke, many, "--use_cpu", f"--zero_stage={stage}") for stage in range(4)]
    for stage, result in enumerate(ours):
        show(f"yoke, {opt.ranks} ranks, ZeRO stage {stage}", result, alone)
    peer_alone, peer = time_trainer(one), time_trainer(many)
    show("Accelerate, 1 rank", peer_alone, peer_alone)
    show(f"Accelerate, {opt.ranks} ranks", peer, peer_alone)
    ratio = ours[1].tokens_per_s / peer.tokens_per_s
    print(f"  stage 1, the default on CPUs, is {ratio:.2f}x Accelerate")


if __name__ == "__main__":
    main()
