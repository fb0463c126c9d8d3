#!/usr/bin/env python3
"""Tokenizes a large corpus with yoke and with `tokenizers`, and then trains on it from the cache.

The corpus is Debian's fortunes in English and German, with the words of each copy shuffled.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

MODEL = "distilbert/distilgpt2"
FORTUNES = Path("/usr/share/games/fortunes")
MEGABYTE = 10**6


@dataclass
class Run:
    seconds_to_step_1: float
    private_while_reading: int
    private_bytes: int
    results: dict[str, float]


def write_corpus(path: Path, size: int) -> None:
    files = sorted(p for p in FORTUNES.rglob("*") if p.is_file() and not p.suffix)
    words = " ".join(file.read_text(errors="ignore") for file in files).split()
    rng = random.Random(0)
    with open(path, "w") as out:
        while out.tell() < size:
            rng.shuffle(words)
            out.writelines(" ".join(words[at : at + 40]) + "\n" for at in range(0, len(words), 40))


def private_bytes(pid: int) -> int:
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def train(yoke: Path, folder: Path) -> Run:
    command = [str(yoke), "train", f"--model_name_or_path={MODEL}", "--train_file=corpus.txt"]
    command += ["--max_steps=3", "--global_batch_size=1", "--save_strategy=no", "--use_cpu"]
    command += ["--overwrite_output_dir"]
    env = os.environ | {"YOKE_CACHE": str(folder / "cache")}
    log, peak, reading_peak, ready = folder / "log", 0, 0, 0.0
    started = time.perf_counter()
    with (
        open(log, "w") as out,
        subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as run,
    ):
        while run.poll() is None:
            peak = max(peak, private_bytes(run.pid))
            if "\nprecision " not in log.read_text():
                reading_peak = peak
            if not ready and "\ntraining " in log.read_text():
                ready = time.perf_counter() - started
            time.sleep(0.05)
    if run.returncode:
        sys.exit(log.read_text())
    results = json.loads((folder / "trainer_output/train_results.json").read_text())
    return Run(ready, reading_peak, peak, results)


def peer_speed(corpus: Path, size: int) -> float:
    """Bytes a second over the corpus's start, with its fastest call. It keeps and saves nothing."""
    tokenizer = Tokenizer.from_pretrained(MODEL)
    started, done = time.perf_counter(), 0
    with open(corpus) as text:
        while done < size and (lines := text.readlines(4 * MEGABYTE)):
            tokenizer.encode_batch_fast(lines)
            done += len("".join(lines).encode())
    return done / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yoke", type=Path, default=Path(__file__).parents[1] / "build/yoke")
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--peer-megabytes", type=int, default=200)
    opt = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "corpus.txt").write_text("So that the model is downloaded before the clock runs.")
        train(opt.yoke.resolve(), folder)
        write_corpus(folder / "corpus.txt", opt.megabytes * MEGABYTE)
        size = (folder / "corpus.txt").stat().st_size
        peer = peer_speed(folder / "corpus.txt", opt.peer_megabytes * MEGABYTE)
        first, second = (train(opt.yoke.resolve(), folder) for _ in range(2))

    ours = size / first.seconds_to_step_1
    beyond = max(run.private_bytes - run.results["train_device_bytes"] for run in (first, second))
    print(f"\ncorpus of {size / MEGABYTE:.0f} MB, for {MODEL}")
    print(f"  yoke        {ours / MEGABYTE:6.1f} MB/s, from its start to step 1")
    print(f"  tokenizers  {peer / MEGABYTE:6.1f} MB/s")
    print(f"  ratio       {ours / peer:6.1f}x")
    print(f"  a second run reaches step 1 in {second.seconds_to_step_1:.1f} s")
    print(f"  private memory while tokenizing: {first.private_while_reading / MEGABYTE:.0f} MB")
    print(f"  private memory in training, beyond the model's plan: {beyond / MEGABYTE:.0f} MB")


if __name__ == "__main__":
    main()
