"""Downloads the quick tests' models during the builds. A test reports any that it cannot get."""

import contextlib
import importlib

from huggingface_hub import hf_hub_download
from support import GPT2, HUB, QUICK_MODELS

for name in (GPT2, "distilbert/distilgpt2", *map(HUB.get, QUICK_MODELS)):
    with contextlib.suppress(OSError):
        hf_hub_download(name, "model.safetensors")

# A first import compiles the library's bytecode, which pytest's workers would each do at once.
for name in ("datasets", "nbclient", "oracle", "peft", "sklearn.metrics", "zoo"):
    importlib.import_module(name)
