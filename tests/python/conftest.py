import ctypes
import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
import tokenizing
import torch
from jobs import SETTINGS
from support import ROOT, Yoke, make_tiny_model, random_rows

BUILD = Path(os.environ.get("YOKE_BUILD", ROOT / "build")).resolve()
# For the Python package, here and in the processes that tests start.
os.environ["YOKE_LIBRARY"] = str(BUILD / "libyoke.so")
os.environ["PYTHONPATH"] = f"{ROOT}/python:{ROOT}/tests/python"
# No test may pass because its run was handed to PyTorch, but those of the hand-over itself.
os.environ["YOKE_NATIVE_ONLY"] = "1"
# cmake/Compiler.cmake says why.
os.environ["ASAN_OPTIONS"] = "intercept_tls_get_addr=0"
# The tests share the cores, so tiny models take one thread, and no thread spins while it waits.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
os.environ |= {"TOKENIZERS_PARALLELISM": "false", "HF_DEACTIVATE_ASYNC_LOAD": "1"}
os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # huge pages spare PyTorch most page faults
torch.set_num_threads(1)
gc.set_threshold(100_000)  # sitecustomize.py says why
torch.backends.mkldnn.enabled = False  # it compiles a kernel for each new shape
# A shell starts its background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)
# In these files the command chooses its own threads and has the usual malloc, as it does for users.
THREADED = ("cache", "command", "data", "invariance", "memory", "parity", "real_models")


def pytest_collection_finish():
    """The garbage collector need not walk the imported libraries again and again."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports leaks at exit


@pytest.fixture(autouse=True)
def token_cache(tmp_path_factory, monkeypatch):
    # mktemp() would list the thousands of earlier tests' folders to find a free number.
    folder = Path(tempfile.mkdtemp(prefix="cache", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("YOKE_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def threads(request, monkeypatch):
    if request.path.stem.removeprefix("test_") in THREADED:
        monkeypatch.delenv("OMP_NUM_THREADS")
        monkeypatch.delenv("GLIBC_TUNABLES", raising=False)


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def sanitized_dir():
    """A build under AddressSanitizer, with the emulated GPU."""
    return Path(os.environ.get("YOKE_SANITIZED_BUILD", ROOT / "build/sanitized")).resolve()


@pytest.fixture
def yoke(build_dir, tmp_path):
    """The command, on the machine's own device, in full precision unless a test asks otherwise."""
    return Yoke(build_dir / "yoke", tmp_path)


@pytest.fixture
def emulated(sanitized_dir, tmp_path):
    """The sanitized command, on the emulated GPU."""
    (tmp_path / "emulated").mkdir()
    module = sanitized_dir / "libyoke_cuda_emulated.so"
    env = {"YOKE_CUDA_MODULE": module, "YOKE_CUDA_FORCE_T4": None}
    env["YOKE_NCCL_LIBRARY"] = sanitized_dir / "libemulated_nccl.so"
    return Yoke(sanitized_dir / "yoke", tmp_path / "emulated", env)


@pytest.fixture
def interpreted(build_dir, tmp_path):
    """The command, on a GPU that interprets the CUDA module's PTX."""
    module = build_dir / "libyoke_cuda_interpreted.so"
    if not (build_dir / "libyoke_cuda.so").exists():
        pytest.skip("this build has no CUDA module")
    assert module.exists(), "run make test-builds"
    (tmp_path / "interpreted").mkdir()
    env = {"YOKE_CUDA_MODULE": module, "YOKE_CUDA_FORCE_T4": None}
    env["YOKE_NCCL_LIBRARY"] = build_dir / "libemulated_nccl.so"
    return Yoke(build_dir / "yoke", tmp_path / "interpreted", env)


@pytest.fixture
def emulated_python(emulated, sanitized_dir):
    """The same, with what a script needs to use the sanitized library."""
    emulated.env["YOKE_LIBRARY"] = sanitized_dir / "libyoke.so"
    if (runtime := sanitized_dir / "sanitizer-runtime.txt").exists():
        emulated.env["LD_PRELOAD"] = f"{runtime.read_text().strip()}:libstdc++.so.6"
    emulated.env["ASAN_OPTIONS"] = "detect_leaks=0"
    return emulated


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a small random GPT-2 with a byte-level tokenizer."""
    return make_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def load(build_dir):
    """Loads a tokenizer with the library."""
    library = ctypes.CDLL(build_dir / "libyoke.so")
    library.yoke_error_last.restype = ctypes.c_char_p
    return lambda source: tokenizing.Yoke(library, source)


@pytest.fixture
def job(yoke, tiny, tmp_path):
    """The options of a short run."""
    files = {"train_file": yoke.file_for(random_rows(30)), "output_dir": tmp_path / "job"}
    files["validation_file"] = yoke.file_for(random_rows(5, seed=1))
    return SETTINGS | files | {"model_name_or_path": tiny, "logging_steps": 1}


@pytest.fixture
def endless(job):
    """Those of one that a test has to end."""
    return job | {"max_steps": 10**6, "save_steps": 10**6}


@pytest.fixture
def alone(yoke, job, tmp_path):
    """What one rank makes of the short run."""
    options = job | {"output_dir": tmp_path / "alone"}
    return yoke.train(options.pop("model_name_or_path"), options.pop("train_file"), **options)
