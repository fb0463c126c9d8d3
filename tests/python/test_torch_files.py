"""pytorch_model.bin, in both of its forms."""

import json
import os
import random
import re
import shutil
import zipfile

import oracle
import pytest
import torch
from pytest import approx
from support import Yoke, random_rows

ROWS = random_rows(4)


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


def awkward(state):
    """The same values as transposed views, parameters, and slices of one storage."""
    shared = torch.cat([tensor.flatten() for tensor in state.values()])
    parts = shared.split([tensor.numel() for tensor in state.values()])
    changed = {"transformer.h.0.attn.bias": torch.ones(1, 1, 3, 3, dtype=torch.bool)}
    for i, (name, tensor) in enumerate(state.items()):
        forms = [tensor.t().contiguous().t(), torch.nn.Parameter(tensor), parts[i].view_as(tensor)]
        changed[name] = forms[i % 3]
    return changed


@pytest.mark.parametrize(
    ("zipped", "protocol", "dtype", "arrange"),
    [
        (True, 2, torch.float32, lambda state: state),
        (False, 2, torch.float32, lambda state: state),
        (True, 4, torch.bfloat16, awkward),
        (False, 2, torch.float16, awkward),
    ],
)
def test_reading(yoke, tiny, folder, zipped, protocol, dtype, arrange):
    model = oracle.load(tiny).to(dtype)
    settings = {"_use_new_zipfile_serialization": zipped, "pickle_protocol": protocol}
    torch.save(arrange(model.state_dict()), folder / "pytorch_model.bin", **settings)
    run = yoke("eval", model_name_or_path=folder, validation_file=yoke.file_for(ROWS))
    assert "warning" not in run.stderr
    assert json.loads(run.stdout)["eval_loss"] == approx(
        oracle.score(model.float(), ROWS), rel=1e-5
    )


@pytest.mark.parametrize("options", [{}, {"save_dtype": "bfloat16", "max_shard_size": "40KB"}])
def test_writing(yoke, tiny, options):
    run = yoke.train(tiny, ROWS, max_steps=1, **options)
    wanted = oracle.load_strictly(run.folder).state_dict()
    score = yoke.evaluate(run.folder, ROWS)["eval_loss"]
    again = {"output_dir": run.folder, "overwrite_output_dir": True, "save_safetensors": False}
    yoke.train(tiny, ROWS, max_steps=1, **options, **again)

    assert not list(run.folder.glob("*safetensors*"))
    files = list(run.folder.glob("pytorch_model*.bin"))
    assert (len(files) > 1) == bool(options)
    for file in files:
        assert zipfile.ZipFile(file).testzip() is None
        assert torch.load(file, weights_only=True, mmap=True)
    torch.testing.assert_close(
        oracle.load_strictly(run.folder).state_dict(), wanted, rtol=0, atol=0
    )
    assert yoke.evaluate(run.folder, ROWS)["eval_loss"] == score


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_is_executed(yoke, folder, tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = folder / "pytorch_model.bin"
    torch.save({"a": MakesAFolder()}, path, _use_new_zipfile_serialization=zipped)
    error = yoke.error("eval", model_name_or_path=folder, validation_file=yoke.file_for(ROWS))
    assert "pytorch_model.bin" in error and "posix.mkdir" in error
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_damage_is_an_error_and_never_a_crash(sanitized_dir, folder, tmp_path, zipped):
    yoke, path = Yoke(sanitized_dir / "yoke", tmp_path), folder / "pytorch_model.bin"
    options = {
        "model_name_or_path": folder,
        "validation_file": yoke.file_for(ROWS),
        "use_cpu": True,
    }
    state = {"wte.weight": torch.zeros(3, 2).t(), "b": torch.ones(2)}
    torch.save(state, path, _use_new_zipfile_serialization=zipped)
    whole, rng = path.read_bytes(), random.Random(0)
    # The legacy form names each storage by its address, which would make the damage vary.
    for i, key in enumerate(sorted(set(re.findall(rb"\d{9,}", whole)))):
        whole = whole.replace(key, b"%0*d" % (len(key), i))
    path.write_bytes(whole.replace(b"wte.", b"\xff\0e.").replace(b"torch\n", b"to\0ch\n"))
    assert str(folder) in yoke.error("eval", **options)
    for turn in range(30):
        damaged = bytearray(whole[: rng.randrange(len(whole))] if turn < 8 else whole)
        for _ in range(3 * (turn >= 8)):
            damaged[rng.randrange(len(whole))] = rng.choice([0, 255, rng.randrange(256)])
        path.write_bytes(damaged)
        assert str(folder) in yoke.error("eval", **options)
