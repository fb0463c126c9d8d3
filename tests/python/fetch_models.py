"""Downloads the real models while the linters run. A test reports any that it cannot get."""

import contextlib

from huggingface_hub import hf_hub_download
from support import GPT2, HUB

for name in (GPT2, *HUB.values()):
    with contextlib.suppress(OSError):
        hf_hub_download(name, "model.safetensors")
