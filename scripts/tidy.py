"""Runs clang-tidy on every C, C++ and CUDA file, as the test builds compile it.

A file that passed is not checked again until it, a header, its flags or the checks change. That
holds in other clones too, since paths are recorded from the repository's root.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build/lint"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "yoke-clang-tidy")
PACKAGE = distribution("clang-tidy")
CLANG_TIDY = str(PACKAGE.locate_file("clang_tidy/data/bin/clang-tidy"))
NO_ANALYZER = "-clang-analyzer-*,-bugprone-suspicious-include"
# At its usual depth for each function, the analyzer would take a quarter of CI's time.
DEPTH = ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=40000")


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: tuple[str, ...]
    checks: str = ""  # added to those of .clang-tidy


def compiled_in(build: Path) -> Iterator[Unit]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = words[1 : words.index("-o")]
        flags = [flag for flag in flags if not flag.startswith(("-fsanitize", "-fno-sanitize"))]
        yield Unit(Path(entry["file"]).resolve(), tuple(flags))


def all_units() -> list[Unit]:
    units: dict[Path, Unit] = {}
    for unit in compiled_in(ROOT / "build/sanitized"):
        is_unity = unit.source.parent.name == "Unity"
        units.setdefault(unit.source, replace(unit, checks=NO_ANALYZER) if is_unity else unit)

    # What needs the CUDA toolkit. There the analyzer would be busy with CuTe, and takes each
    # std::function for a leak.
    for unit in compiled_in(ROOT / "build"):
        if unit.source.suffix != ".cu":
            units.setdefault(unit.source, replace(unit, checks=NO_ANALYZER))

    # What no build compiles, such as the examples.
    flags = ("-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src")
    for folder in ("bench", "examples", "src", "tests", "tools"):
        for source in (ROOT / folder).rglob("*.c"):
            if not {"counting", "released"} & set(source.relative_to(ROOT).parts):
                units.setdefault(source, Unit(source, flags))

    return sorted(units.values(), key=lambda unit: unit.source.suffix == ".c")  # the slowest first


@cache
def digest_of(path: str) -> str:
    try:
        return hashlib.sha256((ROOT / path).read_bytes()).hexdigest()
    except OSError:
        return ""


def from_root(text: str) -> str:
    return text.replace(f"{ROOT}/", "")


def check(unit: Unit) -> bool:
    command = [CLANG_TIDY, "--quiet", f"--checks={unit.checks}", str(unit.source), "--"]
    command += [*unit.flags, *DEPTH, f"-isystem{WORK}", "-fno-caret-diagnostics", "-H"]
    setting = repr((PACKAGE.version, digest_of(".clang-tidy"), command[1:]))
    record = PASSED / hashlib.sha256(from_root(setting).encode()).hexdigest()
    if record.exists():
        inputs = json.loads(record.read_text())
        if all(digest_of(path) == digest for path, digest in inputs.items()):
            return True

    digest_of(from_root(str(unit.source)))  # before the check, in case the file is being edited
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = process.stderr.splitlines()
    if process.returncode:
        print(process.stdout, *(line for line in lines if not line.startswith(".")), sep="\n")
        return False
    headers = [line.split(" ", 1)[1] for line in lines if line.startswith(".")]  # from -H
    inputs = {path: digest_of(path) for path in map(from_root, [str(unit.source), *headers])}
    staged = record.with_suffix(f".{os.getpid()}")  # another clone may be reading the record
    staged.write_text(json.dumps(inputs))
    staged.replace(record)
    return True


def borrow_headers() -> None:
    """Only GCC's own folder has the headers of OpenMP and the sanitizers."""
    folder = subprocess.check_output(["cc", "-print-file-name=include"], text=True).strip()
    omp = f'#define __malloc__(...) __malloc__\n#include "{folder}/omp.h"\n'
    (WORK / "omp.h").write_text(omp)
    (WORK / "sanitizer").unlink(missing_ok=True)
    (WORK / "sanitizer").symlink_to(f"{folder}/sanitizer")


def main() -> int:
    for folder in (WORK, PASSED):
        folder.mkdir(parents=True, exist_ok=True)
    borrow_headers()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(check, all_units())).count(False) > 0


if __name__ == "__main__":
    sys.exit(main())
