"""The tarball and the C library, as someone outside the checkout meets them."""

import os
import re
import subprocess

from support import ROOT, Yoke, random_rows


def test_the_tarball(yoke, tiny, build_dir, tmp_path):
    env = os.environ | {"YOKE_BUILD": str(build_dir)}
    subprocess.run([ROOT / "scripts/dist.sh", "tested"], env=env, check=True)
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
    assert (root / "lib/libyoke_cuda.so").exists() == (build_dir / "libyoke_cuda.so").exists()

    rows = random_rows(4)
    run = Yoke(root / "bin/yoke", root).train(tiny, rows)
    assert run.weight_bytes() == yoke.train(tiny, rows).weight_bytes()


def test_the_library_exports_only_what_its_headers_declare(build_dir):
    headers = "".join(path.read_text() for path in (ROOT / "include/yoke").iterdir())
    symbols = subprocess.check_output(
        ["nm", "-Dj", "--defined-only", build_dir / "libyoke.so"], text=True
    )
    assert set(symbols.split()) == set(re.findall(r"^YOKE_API .*?(\w+)\(", headers, re.MULTILINE))


def test_the_manuals_program(tiny, build_dir, tmp_path):
    blocks = re.findall(r"```c\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    (source,) = (block for block in blocks if "int main(" in block)
    (tmp_path / "loop.c").write_text(source)
    flags = [f"-I{ROOT}/include", f"-L{build_dir}", f"-Wl,-rpath,{build_dir}", "-lyoke"]
    subprocess.run(
        ["cc", "-std=c11", "-Wall", "-Werror", "loop.c", *flags], cwd=tmp_path, check=True
    )
    output = subprocess.check_output(["./a.out", tiny, "out"], cwd=tmp_path, text=True)
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert len(losses) == 10 and losses[-1] < losses[0]
    assert (tmp_path / "out/model.safetensors").exists()
