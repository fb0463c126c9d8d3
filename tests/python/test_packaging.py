"""The tarball and the C library, as someone outside the checkout meets them."""

import os
import platform
import re
import shutil
import subprocess

import pytest
import zoo
from support import ROOT, each_version, random_rows


def test_the_tarball(yoke, tiny, build_dir, tmp_path):
    env = os.environ | {"YOKE_BUILD": str(build_dir), "GZIP_LEVEL": "1"}
    said = subprocess.check_output([ROOT / "scripts/dist.sh", "tested"], env=env, text=True)
    if platform.libc_ver() == ("glibc", "2.36"):  # Debian 12, for which the docs promise this
        assert "needs glibc 2.34 or later" in said
    subprocess.run(["tar", "xf", build_dir / "tested.tar.gz"], cwd=tmp_path, check=True)
    (build_dir / "tested.tar.gz").unlink()
    root = (tmp_path / "tested").rename(tmp_path / "moved here")

    env.pop("LD_LIBRARY_PATH", None)
    libraries = subprocess.check_output(["ldd", root / "bin/yoke"], env=env, text=True)
    outside = {
        name for name, path in re.findall(r"(\w+)\S* => (.*)", libraries) if str(root) not in path
    }
    assert outside <= {
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libresolv",
        "libgcc_s",
        "libstdc",
    }
    assert not re.search("libarchive|libxml2|libicu", libraries)
    assert (root / "licenses/libarchive").exists()
    assert (root / "lib/libyoke_cuda.so").exists() == (build_dir / "libyoke_cuda.so").exists()

    assert_trains(yoke, root / "bin/yoke", tiny)


def test_the_library_exports_only_what_its_headers_declare(build_dir):
    headers = "".join(path.read_text() for path in (ROOT / "include/yoke").iterdir())
    symbols = subprocess.check_output(
        ["nm", "-Dj", "--defined-only", build_dir / "libyoke.so"], text=True
    )
    assert set(symbols.split()) == set(re.findall(r"^YOKE_API .*?(\w+)\(", headers, re.MULTILINE))


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", build_dir, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


def without_checkout(*command, **how):
    """In a mount namespace where it is empty."""
    hiding = ["unshare", "--mount", "--map-root-user", "sh", "-c", 'mount -t tmpfs no "$0" && "$@"']
    return subprocess.check_output([*hiding, ROOT, *command], text=True, **how)


def assert_trains(yoke, program, tiny):
    rows = yoke.file_for(random_rows(4))
    options = {"model_name_or_path": tiny, "train_file": rows, "output_dir": "away"}
    without_checkout(program, *yoke.command("train", **options)[1:], cwd=yoke.folder)
    weights = (yoke.folder / "away/model.safetensors").read_bytes()
    assert weights == yoke.train(tiny, rows).weight_bytes()


def test_the_installed_command(yoke, tiny, prefix):
    assert_trains(yoke, prefix / "bin/yoke", tiny)
    assert (prefix / "lib/libyoke.so").resolve().name.count(".") == 4


def losses_in(output):
    return [float(line.split()[-1]) for line in output.splitlines()]


def outside_checkout(example, prefix, tmp_path):
    """Today's example as it is installed, or a copy of a release's."""
    if example.is_relative_to(ROOT / "examples"):
        return prefix / "share/doc/yoke" / example.relative_to(ROOT)
    copy = shutil.copytree if example.is_dir() else shutil.copy
    return copy(example, tmp_path / example.name)


@each_version("c")
def test_the_c_trainer_built_with_cmake(example, tiny, prefix, tmp_path):
    source = outside_checkout(example, prefix, tmp_path)
    assert all(len(path.read_text().splitlines()) < 80 for path in source.iterdir())
    without_checkout("cmake", source, f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    without_checkout("cmake", "--build", ".", cwd=tmp_path)
    (tmp_path / "a.txt").write_text("one more time")
    flags = [f"--model_name_or_path={tiny}", "--train_file=a.txt", "--output_dir=out"]
    flags += ["--learning_rate=0.01", "--max_steps=99"]
    losses = losses_in(without_checkout("./trainer", *flags, cwd=tmp_path))
    assert losses[-1] < 2 <= min(losses[:-1])
    zoo.load(tmp_path / "out", "clm")


@each_version("c/two_ranks.c")
def test_the_c_loop_built_with_pkg_config(example, prefix, tmp_path):
    model = zoo.make(tmp_path / "model", "llama")
    env = os.environ | {
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
    }
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "yoke"], env=env).split()
    source = outside_checkout(example, prefix, tmp_path)
    without_checkout(
        "cc", "-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", source, *flags, cwd=tmp_path
    )
    losses = losses_in(without_checkout("./a.out", model, "out", cwd=tmp_path, env=env))
    rows = [{"input_ids": ids, "labels": ids} for ids in ([*range(10, 16)], [*range(20, 31, 2)])]
    assert losses[0] == pytest.approx(zoo.score(zoo.load(model, "clm"), rows), rel=1e-5)
    assert zoo.score(zoo.load(tmp_path / "out", "clm"), rows) < losses[-1] < losses[0]


def test_the_man_page(prefix):
    command = ["groff", "-man", "-Tascii", "-P-cbou", "-ww", prefix / "share/man/man1/yoke.1"]
    page = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not page.stderr and "--learning_rate number" in page.stdout


@pytest.mark.parametrize(
    ("line", "offers"),
    [("t", "train tokenize"), ("train --zero", "--zero_stage"), ("eval --file_format j", "json")],
)
def test_completion(prefix, line, offers):
    script = """. share/bash-completion/completions/yoke
        COMP_WORDS=(bin/yoke "$@") COMP_CWORD=$#; _yoke; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, "", *line.split()]
    assert subprocess.check_output(command, cwd=prefix, text=True) == offers + "\n"
